/* What the core knows, and the few operations on it that every rule needs. */
#pragma once

#include "brokerd/core/lease.h"
#include "brokerd/core/policy.h"
#include "brokerd/core/profiles.h"
#include "brokerd/core/use.h"

struct event {
    const char *kind;          /* as in berth-protocol(7) */
    const struct lease *lease; /* these and the rest are optional */
    const struct core_card *card;
    pid_t pid;
    uint64_t bytes, doubt_bytes;
    const char *detail;
};

/* Neither may call into the core. */
struct core_hooks {
    void (*report)(void *userdata, const struct event *event);
    /* Records a grant before anyone hears of it. If that fails there is no grant. */
    int (*save_grant)(void *userdata, struct lease *lease);
};

struct core_counters {
    uint64_t grants, contested_grants, drains, stuck, stowaways, over_budget, guard_kills;
};

/* The lease that the guard killed last. */
struct guard_victim {
    uint64_t number; /* 0 once its memory is back, or has stopped coming back */
    uint64_t bytes;
    usec_t fell_usec;
    uint64_t settled_stamp; /* when the number became 0 */
};

struct core {
    const struct policy *policy;
    const struct core_hooks *hooks;
    void *userdata;

    usec_t now_usec, deadline_usec;
    uint64_t last_stamp, last_number;
    bool touched; /* something has changed since the rules last ran */

    struct list cards;   /* in the order in which they are offered */
    struct list queue;   /* in the order in which they are served */
    struct list leaders; /* in a fair queue, each user's first waiter of each priority */
    struct list granted; /* running leases in order of grant, ending ones in order of their end */
    struct list changed; /* leases that the owner has yet to act on */

    const char *why_no_card; /* set by the owner while there is no card, and none can come */

    usec_t returned_usec;     /* when a client last reattached after a restart */
    usec_t whole_queue_usec;  /* the earliest time for the next pass over the whole queue */
    bool queue_has_far_heads; /* a waiter far back in the queue is first in some line */

    bool order_outdated, order_is_fair;
    struct recent_use use;

    struct host_reading host;
    uint64_t host_stamp; /* when that reading was begun */
    usec_t host_usec;    /* and when it came */
    bool host_reading_wanted, host_reading_begun;

    bool headroom_low;
    struct guard_victim victim;
    struct core_counters counters;
    struct profiles profiles;
};

void core_init(struct core *core, const struct policy *policy, const struct core_hooks *hooks,
               void *userdata);

/* The core's time never runs backwards, whatever the caller's clock does. */
void core_set_time(struct core *core, usec_t now_usec);
/* Whether that time has come. If not, core_advance() will ask to be called then. */
bool core_is_due(struct core *core, usec_t since_usec, usec_t span_usec);

/* Stamps put inputs in order, which times cannot: two inputs may have the same time. */
static inline uint64_t core_stamp(struct core *core) {
    return ++core->last_stamp;
}

/* Has the rules run again. A lease, if one is given, is also handed to the owner as changed. */
void core_touch(struct core *core, struct lease *lease);
/* The same, and core_next_changed() gives this lease before the others. */
void core_touch_first(struct core *core, struct lease *lease);
struct lease *core_next_changed(struct core *core);

#define CORE_REPORT(core, ...) (core)->hooks->report((core)->userdata, &(struct event){__VA_ARGS__})

/* Adds a card, or moves it to its place after its index has changed. */
void core_add_card(struct core *core, struct core_card *card);
struct core_card *core_find_card(const struct core *core, const char *address);
/* Whether a sized lease is running on the card. */
bool core_has_sharer(const struct core *core, const struct core_card *card);
bool core_has_vfio_hold(const struct core *core, const struct core_card *card);
/* False while the card is off its driver or under a VFIO hold: nothing may touch it then. */
bool core_may_probe(const struct core *core, const struct core_card *card);
