/* Whole files. Paths are relative to dir_fd, which may be AT_FDCWD. */
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include "common/buffer.h"

/* Appends the rest of the file to `out`. -EFBIG if that is more than max_size bytes. */
int read_all(int fd, size_t max_size, struct buffer *out);
int read_file(int dir_fd, const char *path, size_t max_size, struct buffer *out);

/* For sysfs and procfs: one read() into the caller's memory, terminated, less a final newline.
 * Returns the length. */
int read_attribute(int dir_fd, const char *path, char *out, size_t capacity);
int read_attribute_u64(int dir_fd, const char *path, uint64_t *ret);

int write_all(int fd, const void *data, size_t size);

/* Readers see the old contents or the new, never a mix. Nothing is synced to disk. */
int replace_file(int dir_fd, const char *path, const void *data, size_t size, mode_t mode);
/* The same, for a file that must survive a power cut: it is on disk when this returns. */
int replace_file_synced(int dir_fd, const char *path, const void *data, size_t size, mode_t mode);

/* Creates the directory and its missing parents. */
int make_directories(const char *path, mode_t mode);
