/* Finished leases, a JSON line each, in two files of the state directory. When the newer file has
 * used half of the allowed space, it replaces the older. A thread does the writing. */
#pragma once

#include "brokerd/background.h"
#include "brokerd/config/config.h"
#include "common/buffer.h"
#include "common/json.h"

#define HISTORY_FILES 2

struct history {
    const struct config *config;
    struct background *thread; /* a job submitted to it runs after every earlier flush */
    struct buffer unwritten;
};

void history_done(struct history *history);

/* Adds "format" and "ended_at" to the record, and keeps it for the next flush. */
void history_add(struct history *history, cJSON *record);
/* Hands the kept records to the thread. */
void history_flush(struct history *history);

/* Opens the files that exist for reading, older first, and returns how many. Clients get these
 * descriptors and do their own parsing, so a long history costs the broker nothing. It can block.
 */
int history_open(const char *state_dir, int ret_fds[static HISTORY_FILES]);
