/* berthd's settings: the defaults, then the config file, then the flags. berth.conf(5) explains
 * each one. */
#pragma once

#include "probe/probe.h"

enum worker_policy {
    WORKER_ON_REQUEST,
    WORKER_ALWAYS,
};

enum stowaway_policy {
    STOWAWAYS_CONTEST, /* grant over one, and mark the lease contested */
    STOWAWAYS_WAIT,
};

/* Owns its `char *` members, which are NULL when unset. A list is split at commas. */
struct config {
    char *path; /* the file that was read, if any */
    bool check_only;
    bool nested; /* its cards are lent by another broker, which has their locks */

    /* Fixed for the life of the process. */
    enum gpu_backend gpu_backend;
    char *gpus; /* list */
    char *sysroot;
    char *socket_path; /* never NULL */
    char *socket_group;
    char *state_dir; /* never NULL */
    char *http_address;

    /* Admission and release. */
    uint64_t headroom_bytes;
    double pressure_max; /* PSI some avg10 */
    uint64_t tolerance_bytes;
    uint64_t doubt_max_bytes;
    uint64_t write_off_bytes;
    usec_t release_grace_usec;
    usec_t poll_usec;
    usec_t default_wait_usec;
    usec_t max_time_usec; /* USEC_INFINITY for no cap */
    enum stowaway_policy stowaways;
    char *allowed_names; /* list of patterns */
    unsigned oom_score_adj;

    /* Defaults for a request's worker. */
    enum worker_policy worker;
    char *model;
    const char *alloc;
    const char *device; /* NULL leaves it to the worker, which reads BERTH_DEVICE */
    char *hip_library;
    char *worker_socket;
    usec_t worker_timeout_usec; /* of silence while it loads */

    char *http_hosts; /* list of patterns */
    char *http_token_file;
    uint64_t history_bytes;
};

/* Leaves argv as it is, so a reload is another call. Errors are logged. -ECANCELED after --help or
 * --version; config_exit_status() gives the exit status for any failure. */
int config_load(int argc, char *const *argv, struct config *ret);
int config_exit_status(int r);
void config_done(struct config *config);

/* Reads the file again. On failure `config` stays as it was. On success its strings are replaced,
 * but for the fixed ones: a change to those is logged as needing a restart. */
int config_reload(int argc, char *const *argv, struct config *config);

/* Whether a shell pattern in the list matches the name, in any letter case. */
bool config_list_matches(const char *list, const char *name);
