/* berthd's settings. berth.conf(5) explains each one. */
#pragma once

#include "brokerd/core/policy.h"
#include "probe/probe.h"

enum worker_policy {
    WORKER_ON_REQUEST,
    WORKER_ALWAYS,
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

    struct policy policy;
    usec_t default_wait_usec;
    char *foreground_users; /* list of patterns */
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
