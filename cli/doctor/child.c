#include "cli/doctor/child.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "cli/verb.h"
#include "common/fileio.h"
#include "common/subprocess.h"
#include "common/text.h"

/* Longer than the broker gives memory to come back. */
#define TIMEOUT_USEC (45 * USEC_PER_SEC)
#define ERRORS_MAX_BYTES MIB

int child_start(struct child *child, const char *const *argv, struct error *error) {
    int ends[2], r;

    child->errors_fd = memfd_create("errors", MFD_CLOEXEC);
    if (child->errors_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(error, errno, "cannot start %s: %m", argv[0]);
    child->socket_fd = ends[0];

    r = program_spawn(argv, ends[1], ends[1], child->errors_fd, &child->pid);
    (void)close(ends[1]);
    return r < 0 ? error_set(error, r, "cannot start %s: %m", argv[0]) : 0;
}

void child_cue(const struct child *child) {
    (void)send(child->socket_fd, "\n", 1, MSG_NOSIGNAL);
}

void child_end_input(const struct child *child) {
    (void)shutdown(child->socket_fd, SHUT_WR);
}

/* Returns the byte, -EPIPE at the end of the output, or -ETIMEDOUT. */
static int read_byte(const struct child *child, usec_t deadline_usec) {
    struct pollfd readable = {.fd = child->socket_fd, .events = POLLIN};
    unsigned char byte;

    if (TEMP_FAILURE_RETRY(poll(&readable, 1, poll_timeout_msec(deadline_usec))) == 0)
        return -ETIMEDOUT;
    return read(child->socket_fd, &byte, 1) == 1 ? byte : -EPIPE;
}

int child_read_line(struct child *child, char *line, size_t capacity, struct error *error) {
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

int child_finish(struct child *child, struct error *last_words) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + TIMEOUT_USEC;
    _cleanup_buffer_ struct buffer errors = {0};
    int byte, status;

    if (child->pid == 0)
        return -ECHILD;

    child_end_input(child);
    while ((byte = read_byte(child, deadline_usec)) >= 0)
        ;
    if (byte == -ETIMEDOUT)
        (void)kill(child->pid, SIGKILL);
    status = program_wait(TAKE_VALUE(child->pid, 0));
    if (byte == -ETIMEDOUT)
        status = -ETIMEDOUT;

    if (lseek(child->errors_fd, 0, SEEK_SET) == 0)
        (void)read_all(child->errors_fd, ERRORS_MAX_BYTES, &errors);
    describe_ending(buffer_string(&errors), status, last_words);
    return status;
}

void child_done(struct child *child) {
    (void)child_finish(child, NULL);
    (void)safe_close(child->socket_fd);
    (void)safe_close(child->errors_fd);
    *child = CHILD_INIT;
}
