/* The processes that are known to use one card, kept from one reading to the next. */
#pragma once

#include "probe/amd/descriptors.h"
#include "probe/amd/display.h"
#include "probe/card.h"
#include "probe/reading.h"

struct known_process {
    struct process_stat stat;
    struct descriptors descriptors; /* as last seen */
    bool unobserved;
    bool has_context;
    uint64_t kfd_bytes;
    bool wanted; /* look through all its descriptors in this update */
};

/* A process that was unreadable at the last search, and has never been seen on the card. */
struct suspect {
    struct process_id id;
    enum compositor_sign sign;
};

struct known_clients {
    const struct sysroot *sysroot;
    const struct card *card;
    struct known_process *entries;
    size_t n_entries;
    /* PIDs that KFD still lists though their process has exited. These say nothing about a new
     * process with the same PID. */
    pid_t *orphaned_contexts;
    size_t n_orphaned_contexts;
    struct suspect *suspects;
    size_t n_suspects;
};

void known_clients_done(struct known_clients *known);

/* Reads the known clients again, and looks through the request's processes and KFD's new ones. */
int known_clients_update(struct known_clients *known, const struct read_request *request);
/* One step of a search: looks through a process that may use the card or not. */
int known_clients_examine(struct known_clients *known, pid_t pid);

/* Fills the processes, clients and suspects of a reading whose hip_pool and has_screen are set. */
int known_clients_report(const struct known_clients *known, struct reading *reading);
