#include "cli/doctor/child.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/text.h"

/* Longer than the broker waits for memory to come back, so that its verdict arrives first. */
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

/* The message in the last line that starts with "PROGRAM: ", or NULL. */
static const char *find_last_message(const char *errors, const char *program) {
    const char *message = NULL;

    for (const char *line = errors; *line; line += strspn(line, "\n")) {
        const char *rest = startswith(line, program);

        if (rest && startswith(rest, ": "))
            message = rest + strlen(": ");
        line = strchrnul(line, '\n');
    }
    return message;
}

/* The worker comes first because it runs under the other two, which then only report its end. */
static const char *find_own_message(const char *errors) {
    return find_last_message(errors, "berth-worker")
               ?: find_last_message(errors, "berthctl")
               ?: find_last_message(errors, "berthd");
}

static int line_length(const char *text) {
    return (int)strcspn(text, "\n");
}

void describe_ending(const char *errors, int status, struct error *ret) {
    const char *own = find_own_message(errors), *first = errors + strspn(errors, " \n");
    _cleanup_buffer_ struct buffer text = {0};
    bool signalled = status > EXIT_SIGNAL_BASE;

    if (status == -ETIMEDOUT) {
        error_format(ret, status, "it hung, and was killed");
        return;
    }
    if (status < 0) {
        error_format(ret, status, "it could not be run: %m");
        return;
    }

    if (own)
        buffer_printf(&text, "%.*s%s", line_length(own), own, signalled ? "; " : "");
    if (signalled)
        buffer_printf(&text, "it died of signal %d", status - EXIT_SIGNAL_BASE);
    else if (!own)
        buffer_printf(&text, "it exited with status %d", status);

    /* ROCm names a fault before it aborts, and the dynamic linker names a missing library. */
    if ((signalled || !own) && *first && !startswith(first, "berth"))
        buffer_printf(&text, "; its output began: %.*s", line_length(first), first);
    error_format(ret, 0, "%s", buffer_string(&text));
}

int child_finish(struct subprocess *child, struct error *ending) {
    if (child->pid == 0)
        return -ECHILD;

    child->deadline_usec = now_usec(CLOCK_MONOTONIC) + TIMEOUT_USEC;
    child_end_input(child);
    while (read_byte(child, child->deadline_usec) >= 0)
        continue;

    int status = subprocess_wait(child);
    describe_ending(buffer_string(&child->errors), status, ending);
    return status;
}

void child_done(struct subprocess *child) {
    (void)child_finish(child, NULL);
    subprocess_done(child);
}
