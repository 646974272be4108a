/* A list of strings, such as a command line. A zeroed struct is an empty list. */
#pragma once

#include "common/error.h"

struct words {
    char **items; /* NULL-terminated once it has any */
    size_t count, capacity;
};

void words_done(struct words *words);
/* Takes the word, which is NULL if it could not be made. Returns 0 or -ENOMEM. */
int words_take(struct words *words, char *word);
/* Appends the words of a line, split as a POSIX shell would: by its rules for quotes, backslashes,
 * comments and a leading ~/. Variables stay as they are. What only a shell could do, such as a
 * pipe, is an error. */
int words_split(struct words *words, const char *line, struct error *error);
