#include "cli/doctor/child.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/text.h"

/* Longer than the broker gives memory to come back. */
#define TIMEOUT_USEC (45 * USEC_PER_SEC)

int child_start(struct subprocess *child, const char *const *argv, struct error *error) {
    int r = subprocess_start(child, argv, SUBPROCESS_DIALOGUE, USEC_INFINITY);
    return r < 0 ? error_set(error, r, "cannot start %s: %m", argv[0]) : 0;
}

void child_cue(const struct subprocess *child) {
    (void)send(child->socket_fd, "\n", 1, MSG_NOSIGNAL);
}

void child_end_input(const struct subprocess *child) {
    (void)shutdown(child->socket_fd, SHUT_WR);
}

/* Returns the byte, -EPIPE at the end of the output, or -ETIMEDOUT. */
static int read_byte(const struct subprocess *child, usec_t deadline_usec) {
    struct pollfd readable = {.fd = child->socket_fd, .events = POLLIN};
    unsigned char byte;

    if (TEMP_FAILURE_RETRY(poll(&readable, 1, poll_timeout_msec(deadline_usec))) == 0)
        return -ETIMEDOUT;
    return read(child->socket_fd, &byte, 1) == 1 ? byte : -EPIPE;
}

int child_read_line(struct subprocess *child, char *line, size_t capacity, struct error *error) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + TIMEOUT_USEC;
    size_t length = 0;
    int byte;

    while ((byte = read_byte(child, deadline_usec)) >= 0 && byte != '\n')
        if (length + 1 < capacity)
            line[length++] = (char)byte;
    line[length] = '\0';
    if (byte >= 0)
        return 0;

    (void)child_finish(child, error);
    return byte;
}

void describe_ending(const char *errors, int status, struct error *ret) {
    _cleanup_free_ char *copy = strdup(errors);
    const char *text = copy ? text_strip(copy) : "", *last = strrchr(text, '\n');

    last = last ? last + 1 : text;
    if (startswith(last, "berth") && strstr(last, ": "))
        last = strstr(last, ": ") + 2;

    if (status == -ETIMEDOUT)
        error_format(ret, status, "it hung, and was killed");
    else if (status < 0)
        error_format(ret, status, "it could not be run: %m");
    else if (status > EXIT_SIGNAL_BASE)
        error_format(ret, 0, "%s%sit died of signal %d", last, *last ? "; " : "",
                     status - EXIT_SIGNAL_BASE);
    else if (isempty(last))
        error_format(ret, 0, "it exited with status %d", status);
    else
        error_format(ret, 0, "%s", last);
}

int child_finish(struct subprocess *child, struct error *last_words) {
    if (child->pid == 0)
        return -ECHILD;

    child->deadline_usec = now_usec(CLOCK_MONOTONIC) + TIMEOUT_USEC;
    child_end_input(child);
    while (read_byte(child, child->deadline_usec) >= 0)
        continue;

    int status = subprocess_wait(child);
    describe_ending(buffer_string(&child->errors), status, last_words);
    return status;
}

void child_done(struct subprocess *child) {
    (void)child_finish(child, NULL);
    subprocess_done(child);
}
