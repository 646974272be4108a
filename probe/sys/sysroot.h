/* The kernel's files, under the probe's sysroot. Everything is opened by path each time, since test
 * beds replace files by rename. A path is a format for an absolute one. */
#pragma once

#include "common/buffer.h"
#include "probe/probe.h"

/* A path too long to exist comes out empty, and so fails to open. */
const char *sysroot_path(char out[static PATH_MAX], const struct probe *probe, const char *format,
                         ...) _printf_(3, 4);
/* The result lives until the end of the enclosing block. */
#define SYSROOT_PATH(probe, ...) sysroot_path((char[PATH_MAX]){0}, (probe), __VA_ARGS__)

/* These read the file `name` in `directory`, which is a full path. */
int read_text_in(const char *directory, const char *name, char *out, size_t capacity);
int read_u64_in(const char *directory, const char *name, uint64_t *ret);
bool exists_in(const char *directory, const char *name);
/* The last part of a link's target. */
int read_link_name_in(const char *directory, const char *name, char *out, size_t capacity);

/* The next entry of a directory, which may be NULL, that is `prefix` and then only digits. Returns
 * that number, or -1 at the end. */
int directory_next_number(DIR *directory, const char *prefix);
/* Such numbers come in no order, or in that of their text. */
void sort_numbers(int *numbers, size_t count);

/* The rest of the line that starts with `key`, less leading blanks; or NULL. */
const char *find_line(const char *text, const char *key);
/* The decimal number there. -ENOENT if there is no such line. */
int find_u64(const char *text, const char *key, uint64_t *ret);
/* Copies `text` up to the first of the characters in `ends`, or as much as fits. */
void copy_until(char *out, size_t capacity, const char *text, const char *ends);
/* Reads the digits at *text and moves past them. */
int take_u64(const char **text, uint64_t *ret);
