#include "common/wire.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(WIRE_FDS_MAX * sizeof(int))];
};

void wire_done(struct wire *wire) {
    wire->fd = safe_close(wire->fd);
    buffer_done(&wire->input);
    buffer_done(&wire->output);
    wire->input_searched = 0;
    while (wire->n_fds > 0)
        (void)safe_close(wire->fds[--wire->n_fds]);
}

static int keep_fds(struct wire *wire, struct msghdr *header) {
    int r = header->msg_flags & MSG_CTRUNC ? -ETOOMANYREFS : 0;

    for (struct cmsghdr *c = CMSG_FIRSTHDR(header); c; c = CMSG_NXTHDR(header, c)) {
        if (c->cmsg_level != SOL_SOCKET || c->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at) < c->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(c) + at, sizeof(fd));
            if (wire->n_fds < WIRE_FDS_MAX)
                wire->fds[wire->n_fds++] = fd;
            else {
                (void)safe_close(fd);
                r = -ETOOMANYREFS;
            }
        }
    }
    return r;
}

/* Returns 1 if bytes arrived, 0 if none are waiting. */
static int fill(struct wire *wire) {
    char chunk[16384];
    union control control;
    struct iovec iov = {chunk, sizeof(chunk)};
    struct msghdr header = {
        .msg_iov = &iov,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };

    ssize_t n = TEMP_FAILURE_RETRY(recvmsg(wire->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC));
    if (n < 0)
        return errno == EAGAIN ? 0 : negative_errno();

    int r = keep_fds(wire, &header);
    if (r < 0)
        return r;
    if (n == 0)
        return -ECONNRESET;

    buffer_append(&wire->input, chunk, (size_t)n);
    return wire->input.failed ? -ENOMEM : 1;
}

int wire_read(struct wire *wire, cJSON **ret) {
    for (;;) {
        const char *line = buffer_string(&wire->input);
        const char *newline =
            memchr(line + wire->input_searched, '\n', wire->input.size - wire->input_searched);
        size_t size = newline ? (size_t)(newline - line) : wire->input.size;
        if (size > wire->line_max)
            return -EMSGSIZE;

        if (newline) {
            int r = json_parse_object(line, size, ret);
            buffer_consume(&wire->input, size + 1);
            wire->input_searched = 0;
            return r < 0 ? r : 1;
        }

        wire->input_searched = size;
        int r = fill(wire);
        if (r <= 0)
            return r;
    }
}

int wire_queue(struct wire *wire, const cJSON *message) {
    _cleanup_free_ char *line = json_format(message);
    if (!line)
        return -ENOMEM;

    buffer_puts(&wire->output, line);
    buffer_putc(&wire->output, '\n');
    return buffer_status(&wire->output);
}

/* Sends what the socket will take. The descriptors travel with the first byte. */
static int send_some(struct wire *wire, const int *fds, size_t n_fds) {
    union control control = {0};
    struct iovec iov = {wire->output.data, wire->output.size};
    struct msghdr header = {.msg_iov = &iov, .msg_iovlen = 1};

    if (n_fds > 0) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
        memcpy(control.space + CMSG_LEN(0), fds, n_fds * sizeof(int));
    }

    ssize_t n = TEMP_FAILURE_RETRY(sendmsg(wire->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (n < 0)
        return negative_errno();
    buffer_consume(&wire->output, (size_t)n);
    return 0;
}

int wire_flush_with_fds(struct wire *wire, const int *fds, size_t *n_fds) {
    if (*n_fds > WIRE_FDS_MAX)
        return -ETOOMANYREFS;

    while (wire->output.size > 0) {
        int r = send_some(wire, fds, *n_fds);
        if (r < 0)
            return r == -EAGAIN ? 0 : r;
        *n_fds = 0;
    }
    return 1;
}

int wire_flush(struct wire *wire) {
    return wire_flush_with_fds(wire, NULL, &(size_t){0});
}

static int wait_for(const struct wire *wire, short events, usec_t deadline_usec) {
    struct pollfd pollfd = {.fd = wire->fd, .events = events};

    int n = (int)TEMP_FAILURE_RETRY(poll(&pollfd, 1, poll_timeout_msec(deadline_usec)));
    if (n < 0)
        return negative_errno();
    return n == 0 ? -ETIMEDOUT : 0;
}

int wire_send_with_fds(struct wire *wire, const cJSON *message, const int *fds, size_t n_fds) {
    if (n_fds > WIRE_FDS_MAX)
        return -ETOOMANYREFS;

    int r = wire_queue(wire, message);
    while (r == 0 && (r = wire_flush_with_fds(wire, fds, &n_fds)) == 0)
        r = wait_for(wire, POLLOUT, USEC_INFINITY);
    return MIN(r, 0);
}

int wire_send(struct wire *wire, const cJSON *message) {
    return wire_send_with_fds(wire, message, NULL, 0);
}

int wire_receive(struct wire *wire, usec_t deadline_usec, cJSON **ret) {
    for (;;) {
        int r = wire_read(wire, ret);
        if (r != 0)
            return MIN(r, 0);
        r = wait_for(wire, POLLIN, deadline_usec);
        if (r < 0)
            return r;
    }
}

size_t wire_take_fds(struct wire *wire, int fds[static WIRE_FDS_MAX]) {
    memcpy(fds, wire->fds, wire->n_fds * sizeof(int));
    return TAKE_VALUE(wire->n_fds, 0);
}
