/* A program that the doctor talks to a line at a time. */
#pragma once

#include "common/error.h"
#include "common/subprocess.h"

/* Finishes it, if that has not been done. */
void child_done(struct subprocess *child);
#define _cleanup_child_ _cleanup_(child_done)

int child_start(struct subprocess *child, const char *const *argv, struct error *error);

/* Sends it an empty line. */
void child_cue(const struct subprocess *child);
void child_end_input(const struct subprocess *child);

/* Its next line, without the newline. If there is none, the child is finished and `error` has its
 * last words. */
int child_read_line(struct subprocess *child, char *line, size_t capacity, struct error *error);

/* Ends its input and waits for it; one that will not exit is killed. Returns its exit status, or
 * -ETIMEDOUT. `last_words` may be NULL. */
int child_finish(struct subprocess *child, struct error *last_words);

/* The last line of a program's standard error, less its name; else how it ended. */
void describe_ending(const char *errors, int status, struct error *ret);
