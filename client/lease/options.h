/* The options that every verb which asks for a lease shares. */
#pragma once

#include "client/broker/options.h"
#include "common/units.h"

/* Start from LEASE_OPTIONS_INIT. A zero or NULL leaves the choice to the broker. */
struct lease_options {
    struct client_options client;

    /* lease_option_specs */
    const char *backend, *gpu, *name, *priority;
    usec_t wait_usec, max_time_usec;
    uint64_t needs_bytes, vram_bytes, host_bytes;
    bool share, no_borrow, quiet;

    /* model_option_specs */
    const char *model, *alloc, *device, *speculate, *kv_cache;
    unsigned context, parallel;

    /* Set by the verb, or by options of its own. */
    bool worker;  /* even with no model */
    int cache_fd; /* a file in which the worker may save up to cache_file_bytes of its KV cache */
    uint64_t cache_file_bytes;
    bool pinned;
    usec_t min_turn_usec;
};

#define LEASE_OPTIONS_INIT                          \
    ((struct lease_options){                        \
        .wait_usec = USEC_INFINITY,                 \
        .min_turn_usec = USEC_INFINITY /* unset */, \
        .pinned = true,                             \
    })

extern const struct option_spec lease_option_specs[];
extern const struct option_spec model_option_specs[];

/* --device, else $BERTH_DEVICE, else NULL. The variable goes into the request because the worker
 * does not inherit the client's environment. */
const char *lease_options_device(const struct lease_options *options);
/* Fails if that variable will be used and names no device. */
int lease_options_check_device(const struct lease_options *options, struct error *error);
