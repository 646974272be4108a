/* A scan of /proc for the members of leases. It works on copies, so it can run on any thread.
 *
 * A new member is a new process, and PIDs are given out in order. So a scan looks only at the PIDs
 * given out since the last one. An older process can join as well, by exec or by being in a
 * container. That is caught when it shows on the GPU, which is when it starts to matter. */
#pragma once

#include "brokerd/core/core.h"
#include "brokerd/members/membership.h"

/* How far one lease's scans have come. */
struct scan_cursor {
    pid_t last_pid;    /* the PIDs up to here have been looked at */
    pid_t settled_pid; /* and up to here, twice */
    pid_t recent_pid;  /* the next settled_pid */
    usec_t recent_usec;
};

/* Starts at the newest PID. */
struct scan_cursor scan_cursor_now(usec_t now_usec);

#define SCAN_EVERYTHING (-1)

struct scan_target {
    struct lease lease; /* a copy, in which the scan updates what it sees of the members */
    struct membership membership;
    struct scan_cursor cursor;
    enum scan_kind kind;  /* with SCAN_NONE, only the GPU's processes are tested */
    pid_t also_above_pid; /* the PIDs above this are looked at too; 0, or SCAN_EVERYTHING */
    struct process_id peer;
    uint64_t stamp;

    /* Results. */
    enum peer_state peer_state;
    struct process_id *found, *exited;
    size_t n_found, n_exited;
    pid_t above_pid;
};

struct member_scan {
    const char *socket_path;
    usec_t now_usec;
    struct scan_target *targets;
    size_t n_targets;
    struct process_id *gpu_processes; /* tested whatever their age */
    size_t n_gpu_processes;
    pid_t *skipped; /* known to be no members */
    size_t n_skipped;

    bool missed_gpu_process; /* one of those had exited before it could be tested */
};

void member_scan_done(struct member_scan *scan);
/* Copies the lease and its ties into a new target. NULL if out of memory. */
struct scan_target *member_scan_add(struct member_scan *scan, const struct lease *lease,
                                    const struct membership *membership);
void member_scan_run(struct member_scan *scan);
