/* The lease core: who holds each card, who is next, and when memory counts as back.
 *
 * It makes no system calls. Its owner feeds in what happens, then turns the handle:
 *
 *     deadline = core_advance(core, now);
 *     while ((lease = core_next_changed(core)))
 *         save it, tell its client, and free it if it is closed;
 *     for each card with reading_wanted:
 *         stamp = core_begin_reading(core, gpu), and later core_take_reading();
 *
 * Every input acts at `now` of the last core_advance() or core_set_time(). */
#pragma once

#include "brokerd/config/config.h"
#include "brokerd/core/card.h"

/* A reading that took this long describes a card that may have changed since. */
#define READING_STALE_USEC (2 * USEC_PER_SEC)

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
    uint64_t grants, contested_grants, drains, stuck, stowaways;
};

struct core {
    const struct config *config;
    const struct core_hooks *hooks;
    void *userdata;

    usec_t now_usec, deadline_usec;
    uint64_t last_stamp, last_number;
    bool touched;

    struct list cards;   /* in the order in which they are offered */
    struct list queue;   /* in the order in which they are served */
    struct list granted; /* running leases in order of grant, ending ones in order of their end */
    struct list changed;

    struct host_reading host;
    bool headroom_low;
    struct core_counters counters;
};

void core_init(struct core *core, const struct config *config, const struct core_hooks *hooks,
               void *userdata);

/* Time never runs backwards in here, whatever the caller's clock does. */
void core_set_time(struct core *core, usec_t now_usec);
/* Decides all that can be decided, and returns when it wants to be called again at the latest. */
usec_t core_advance(struct core *core, usec_t now_usec);
struct lease *core_next_changed(struct core *core);
/* After the owner has changed the settings (NULL) or a lease. */
void core_touch(struct core *core, struct lease *lease);

/* Cards. */

void core_add_card(struct core *core, struct core_card *card);
struct core_card *core_find_card(const struct core *core, const char *address);
/* Its driver has let go, so whatever was measured on it is void. */
void core_void_card(struct core *core, struct core_card *card);
/* False while it is off its driver or under a VFIO hold: nothing may touch it then. */
bool core_may_probe(const struct core *core, const struct core_card *card);

/* Call before the first file is opened. Readings may come back late, out of order or never. */
uint64_t core_begin_reading(struct core *core, struct core_card *card);
/* Takes over `reading`. Add the members that it reveals first. */
void core_take_reading(struct core *core, struct core_card *card, uint64_t stamp,
                       struct reading *reading);

/* Leases. */

/* Queues a lease whose request and parent are filled in. */
void core_submit(struct core *core, struct lease *lease);
/* Puts back a saved lease as it was. Restore those that have ended in the order of their end. */
void core_restore(struct core *core, struct lease *lease, bool resuming);
void core_refuse(struct core *core, struct lease *lease, enum refusal refusal, const char *format,
                 ...) _printf_(4, 5);

/* Returns the member, which may not be new, or NULL if out of memory. */
struct member *core_add_member(struct core *core, struct lease *lease, struct process_id id,
                               const char *name);
void core_member_exited(struct core *core, struct lease *lease, struct member *member);

/* Ends a running lease, and cancels a waiting one. */
void core_end(struct core *core, struct lease *lease, const char *why);
/* The same, but only once no member other than the worker holds GPU memory. */
void core_expire(struct core *core, struct lease *lease);
/* Accepts a stuck lease's loss. -EBUSY while a member holds memory, which is then no loss. */
int core_write_off(struct core *core, struct lease *lease, const char *why);
void core_interrupt(struct core *core, struct lease *lease, const char *why);

void core_drain(struct core *core, struct lease *lease, enum drain_cause cause, const char *format,
                ...) _printf_(4, 5);
/* When the lease will be drained for its age, or USEC_INFINITY. */
usec_t core_time_limit(const struct core *core, const struct lease *lease);

int core_allow_park(struct core *core, struct lease *lease, struct error *error);
void core_claim_parked(struct core *core, struct lease *lease);
void core_abandon_park(struct core *core, struct lease *lease, const char *why);
/* Queues a parked lease. -EINVAL for any other, or one that is being drained. */
int core_resume(struct core *core, struct lease *lease, bool passive);
/* Takes a parked lease out of the queue again. */
void core_withdraw(struct core *core, struct lease *lease);
