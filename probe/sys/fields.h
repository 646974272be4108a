/* Finds values in the text of the kernel's files, which mostly have one key and value a line. */
#pragma once

#include "common/units.h"

/* The rest of the line that starts with `key`, less leading blanks; or NULL. */
const char *find_line(const char *text, const char *key);
/* The decimal number there. -ENOENT if there is no such line. */
int find_u64(const char *text, const char *key, uint64_t *ret);
/* Copies `text` up to the first of the characters in `ends`, or as much as fits. */
void copy_until(char *out, size_t capacity, const char *text, const char *ends);
/* Reads the digits at *text and moves past them. */
int take_u64(const char **text, uint64_t *ret);
