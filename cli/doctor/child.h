/* A program that the doctor talks to a line at a time. */
#pragma once

#include "common/error.h"
#include "common/subprocess.h"

/* Calls child_finish() if the program still runs, and frees the rest. */
void child_done(struct subprocess *child);
#define _cleanup_child_ _cleanup_(child_done)

int child_start(struct subprocess *child, const char *const *argv, struct error *error);

/* Sends it an empty line. */
void child_cue(const struct subprocess *child);
void child_end_input(const struct subprocess *child);

/* Reads the next line, without the newline. If there is none, it waits for the program to end,
 * and `error` says why it did. */
int child_read_line(struct subprocess *child, char *line, size_t capacity, struct error *error);

/* Ends its input and waits for it; one that will not exit is killed. Returns its exit status, or
 * -ETIMEDOUT. `ending` may be NULL. */
int child_finish(struct subprocess *child, struct error *ending);

/* Says why a program ended, from its standard error and its status. The cause is the last message
 * of Berth's own, not the last line: a GPU runtime prints there too, even as it exits. */
void describe_ending(const char *errors, int status, struct error *ret);
