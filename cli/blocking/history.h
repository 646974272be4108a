/* Reads the broker's history, a record at a time, so that its length costs no memory. */
#pragma once

#include "common/wire.h"

struct history_files {
    int fds[WIRE_FDS_MAX];
    off_t sizes[WIRE_FDS_MAX]; /* when they were opened, so that every pass sees the same records */
    size_t n_fds;
    unsigned n_damaged; /* lines that the last pass skipped, such as one that a crash cut short */
};

void history_files_done(struct history_files *files);
#define _cleanup_history_files_ _cleanup_(history_files_done)

/* Returns 0 to go on, or an exit status. */
typedef int history_handler(const cJSON *record, void *userdata);

/* These return 0, or the exit status that goes with a failure, which they log. */
int history_files_open(struct history_files *files, const char *socket_option);
/* Passes on each record, oldest first. It may be called again. */
int history_files_read(struct history_files *files, history_handler *handle, void *userdata);
