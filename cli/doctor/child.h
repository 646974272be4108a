/* A program that the doctor talks to a line at a time. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "common/units.h"

struct child {
    pid_t pid; /* 0 once it has been waited for */
    int socket_fd, errors_fd;
};

#define CHILD_INIT ((struct child){.socket_fd = -EBADF, .errors_fd = -EBADF})
/* Finishes it, if that has not been done. */
void child_done(struct child *child);
#define _cleanup_child_ _cleanup_(child_done)

int child_start(struct child *child, const char *const *argv, struct error *error);

/* Sends it an empty line. */
void child_cue(const struct child *child);
void child_end_input(const struct child *child);

/* Its next line, without the newline. If there is none, the child is finished and `error` has its
 * last words. */
int child_read_line(struct child *child, char *line, size_t capacity, struct error *error);

/* Ends its input and waits for it; one that will not exit is killed. Returns its exit status, or
 * -ETIMEDOUT. `last_words` may be NULL. */
int child_finish(struct child *child, struct error *last_words);

/* The last line of a program's standard error, less its name; else how it ended. */
void describe_ending(const char *errors, int status, struct error *ret);
