/* Finished leases, a JSON line each, in two files of the state directory: when the newer has used
 * half of the allowed space, it replaces the older. */
#pragma once

#include "common/json.h"

#define HISTORY_FILES 2

/* Adds "format" and "ended_at" to the record, and appends it. Does nothing if max_bytes is 0. */
int history_append(const char *state_dir, uint64_t max_bytes, cJSON *record);

/* Opens the files that exist for reading, older first, and returns how many. Clients get these
 * descriptors and do their own parsing, so a long history never holds up the event loop. */
int history_open(const char *state_dir, int ret_fds[static HISTORY_FILES]);
