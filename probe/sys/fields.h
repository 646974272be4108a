/* Finds values in the text of the kernel's files, which mostly have one key and value a line. */
#pragma once

#include "common/units.h"

/* Finds the line that starts with `key`, and returns what follows the key and any blanks; or
 * NULL. */
const char *find_line(const char *text, const char *key);
/* Reads the decimal number that follows `key`. -ENOENT if there is no such line. */
int find_u64(const char *text, const char *key, uint64_t *ret);
/* Copies `text` up to the first of the characters in `ends`, or as much as fits. */
void copy_until(char *out, size_t capacity, const char *text, const char *ends);
/* Reads the digits at *text and moves past them. */
int take_u64(const char **text, uint64_t *ret);
