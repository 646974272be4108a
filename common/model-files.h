/* Opening the file, or the numbered files, that a model is stored in. */
#pragma once

#include "common/wire.h"

/* A zeroed struct holds no files. */
struct model_files {
    int fds[WIRE_FDS_MAX]; /* in split order */
    size_t n_fds;
};

/* Opens `path`, or for a name like "m-00002-of-00003.gguf" every part, and reads nothing. Anything
 * but a regular file is refused, without blocking. The error names the file. */
int model_files_open(const char *path, struct model_files *ret, struct error *error);

void model_files_done(struct model_files *files);
#define _cleanup_model_files_ _cleanup_(model_files_done)
