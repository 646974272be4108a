/* The history's files: a JSON line for each finished lease, in two files of the state directory.
 * When the newer file has used half of the allowed space, it replaces the older. All of this can
 * block. */
#pragma once

#include <sys/types.h>

#include "common/macro.h"

#define HISTORY_FILES 2

/* With `unless_present`, a record whose lease is at the end of the history already is left out. */
int history_file_append(const char *state_dir, uint64_t max_bytes, const char *text,
                        bool unless_present);

/* Opens the files that exist for reading, older first, and returns how many. Clients get these
 * descriptors and do their own parsing. A `reader` other than root or the broker's own user gets a
 * copy without other users' arguments. */
int history_file_open(const char *state_dir, uid_t reader, int ret_fds[static HISTORY_FILES]);
