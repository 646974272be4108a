/* The settings that the core's decisions depend on. berth.conf(5) explains each one. */
#pragma once

#include "common/units.h"

enum stowaway_policy {
    STOWAWAYS_CONTEST, /* grant over one, and mark the lease contested */
    STOWAWAYS_WAIT,
};

enum guard_policy {
    GUARD_OFF,
    GUARD_WARN,
    GUARD_ON,
};

enum queue_policy {
    QUEUE_FIFO,
    QUEUE_FAIR,
};

struct policy {
    uint64_t headroom_bytes;
    double pressure_max; /* PSI some avg10 */
    uint64_t tolerance_bytes;
    uint64_t doubt_max_bytes;
    uint64_t write_off_bytes;
    usec_t release_grace_usec;
    usec_t poll_usec;
    usec_t max_time_usec; /* USEC_INFINITY for no cap */
    usec_t linger_usec;   /* how long a finished job's idle leftovers keep a waiter out */
    usec_t patience_usec; /* how long an idle lease keeps lower priorities out */
    enum queue_policy queue;
    enum guard_policy guard;
    uint64_t guard_bytes;
    enum stowaway_policy stowaways;
    char *allowed_names; /* patterns, split at commas; may be NULL */
};
