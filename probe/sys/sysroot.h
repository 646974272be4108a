/* Reads the kernel's files, on the real host or under a folder that stands in for it. Each file is
 * opened by path every time, because test beds replace files by rename. */
#pragma once

#include <limits.h>

#include "common/error.h"
#include "common/units.h"

struct sysroot {
    char path[PATH_MAX]; /* absolute; empty for the real host */
};

/* `folder` is NULL or empty for the real host. */
int sysroot_init(struct sysroot *sysroot, const char *folder, struct error *error);

/* Formats an absolute path and puts the sysroot before it. A path that is too long comes out empty,
 * and so fails to open. */
const char *sysroot_path(char out[static PATH_MAX], const struct sysroot *sysroot,
                         const char *format, ...) _printf_(3, 4);
/* The result lives until the end of the enclosing block. */
#define SYSROOT_PATH(sysroot, ...) sysroot_path((char[PATH_MAX]){0}, (sysroot), __VA_ARGS__)

/* These read the file `name` in `directory`, which is a full path. */
int read_text_in(const char *directory, const char *name, char *out, size_t capacity);
int read_u64_in(const char *directory, const char *name, uint64_t *ret);
bool exists_in(const char *directory, const char *name);
/* The last part of a link's target. */
int read_link_name_in(const char *directory, const char *name, char *out, size_t capacity);

/* The next entry of a directory, which may be NULL, that is `prefix` and then only digits. Returns
 * that number, or -1 at the end. */
int directory_next_number(DIR *directory, const char *prefix);
/* Sorts such numbers, since a directory lists them in no useful order. */
void sort_numbers(int *numbers, size_t count);
