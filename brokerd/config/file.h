/* The INI config file, read as people type it. */
#pragma once

#include "common/options.h"

/* Applies the file's settings to the groups' targets, whose parsers must copy what they keep.
 * Logs every mistake with its line, not only the first. */
int config_file_read(const char *path, const struct option_group *groups);

/* The number of the last line that sets `name`, or 0. */
unsigned config_file_find(const char *path, const char *name);
