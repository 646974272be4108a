/* Finished leases on their way to the history's files, which a thread writes. Until a record is
 * known to be there it is also part of the saved state, so a full disk or a crash loses none. */
#pragma once

#include "brokerd/background.h"
#include "brokerd/config/config.h"
#include "common/json.h"

struct history_entry {
    cJSON *record;
    bool saved;     /* in the state file */
    bool recovered; /* from the state file, so it may be in the history already */
    bool submitted; /* to the thread */
    /* While this is set, the record waits for the job's exit status. It is cleared if the record
     * cannot wait any longer. */
    struct history_entry **holder;
    struct list link; /* history.entries */
};

struct history {
    const struct config *config;
    struct background *thread;         /* a job submitted to it runs after every earlier flush */
    struct list entries;               /* oldest first */
    usec_t failed_usec;                /* when a write last failed, or 0 after a success */
    bool has_unsaved, has_unsubmitted; /* these spare each turn a walk over thousands of entries */
    bool emptied;                      /* the last entry has been written; the store clears this */
};

void history_done(struct history *history);

/* Takes over the record, and adds "format" and "ended_at". NULL if no history is kept. */
struct history_entry *history_add(struct history *history, cJSON *record);
/* Puts back a record from the saved state, and takes it over. */
void history_recover(struct history *history, cJSON *record);
void history_clear(struct history *history);
/* Call once every entry is in the state file. */
void history_mark_saved(struct history *history);

/* Hands the saved entries to the thread. `urgent` also sends those that wait or have just failed.
 */
void history_flush(struct history *history, bool urgent);
