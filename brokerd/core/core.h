/* The lease core makes every decision about a lease: who is next, when a lease ends, whom to
 * signal, and when memory counts as back. It makes no system calls, so a simulation can run it.
 *
 * The core's owner reports facts with the functions below, and then runs a turn:
 *
 *     deadline = core_advance(core, now);
 *     for each card with reading_wanted:  core_begin_reading(), and later core_take_reading()
 *     if host_reading_wanted:             core_begin_host_reading(), and later take it
 *     for each lease with scan_wanted:    core_begin_scan(), and later core_take_scan()
 *     while ((lease = core_next_changed(core)))
 *         send what core_take_signal() gives, save it, tell its client, and free it if closed
 *
 * Every fact counts as of the time given to the last core_advance() or core_set_time(). */
#pragma once

#include "brokerd/core/state.h"

/* A reading that took this long describes a card that may have changed since. */
#define READING_STALE_USEC (2 * USEC_PER_SEC)
/* From SIGTERM to SIGKILL, when nobody has said how long. */
#define DEFAULT_GRACE_USEC (10 * USEC_PER_SEC)

/* Decides all that can be decided, and returns when it wants to be called again at the latest. */
usec_t core_advance(struct core *core, usec_t now_usec);

/* Cards. */

/* The card's driver has let go of it, so nothing that was measured on it still holds. */
void core_void_card(struct core *core, struct core_card *card);

/* Call before the first file is opened. Readings may come back late, out of order or never. */
uint64_t core_begin_reading(struct core *core, struct core_card *card);
/* Takes over `reading`. Add the members that it reveals first. */
void core_take_reading(struct core *core, struct core_card *card, uint64_t stamp,
                       struct reading *reading);

/* The host. One reading is under way at a time, and it must come back. */

uint64_t core_begin_host_reading(struct core *core);
void core_take_host_reading(struct core *core, uint64_t stamp, const struct host_reading *reading);

/* New leases. */

/* A running lease that a requesting process is inside. */
struct enclosure {
    struct lease *lease;
    bool is_owner;    /* the process is the lease's owner, and no member */
    bool same_holder; /* the request is for the very process, or straight from the very shell, that
                         holds the lease */
};

struct lease *core_innermost(const struct enclosure *enclosures, size_t n_enclosures,
                             bool owner_counts);
/* Decides whether a request borrows the card of a lease that it came from. The enclosures are in
 * order of grant. Call it before core_submit(), and again if they change while the request waits.
 */
void core_asked_from_inside(struct core *core, struct lease *waiter,
                            const struct enclosure *enclosures, size_t n_enclosures);
/* A process inside `lender` has called the gateway for this waiter's model. Returns whether the
 * waiter now borrows that lease's card. */
bool core_called_from(struct core *core, struct lease *waiter, struct lease *lender);
/* Queues a lease whose request is filled in, and whose client is present. */
void core_submit(struct core *core, struct lease *lease);
/* Puts back a saved lease. Restore those that have ended in the order of their end, and report
 * each one's client afterwards. `resuming` puts a parked lease back in the queue. */
void core_restore(struct core *core, struct lease *lease, bool resuming);

/* Facts about a lease's client. */

void core_client_changed(struct core *core, struct lease *lease, enum client_state state);

/* The process at the other end of the connection. */
enum peer_state {
    PEER_RUNNING,
    PEER_STOPPED, /* or frozen */
    PEER_EXITED,  /* another process has inherited the connection */
};

void core_peer_seen(struct core *core, struct lease *lease, enum peer_state state);
void core_grant_sent(struct core *core, struct lease *lease);

enum client_word {
    SAID_IDLE,
    SAID_BUSY,
    SAID_FINISHED,
    SAID_RELEASE,
    SAID_RELEASE_KEEPING_CONTEXT,
};

void core_client_said(struct core *core, struct lease *lease, enum client_word word);

/* Facts about a lease's processes. */

/* Returns the member, which may not be new, or NULL if out of memory. */
struct member *core_add_member(struct core *core, struct lease *lease, struct process_id id,
                               const char *name);
/* What a scan has seen of a live member, which started `age_usec` ago. */
void core_member_seen(const struct core *core, struct member *member, uint64_t cpu_ticks,
                      usec_t age_usec);

void core_member_exited(struct core *core, struct lease *lease, struct member *member);
void core_owner_exited(struct core *core, struct lease *lease);
/* The worker cannot be started, or will not be started again. */
void core_worker_failed(struct core *core, struct lease *lease, const char *why);

/* Call before the first process is looked at. The scan is of the kind in lease->scan_wanted. */
uint64_t core_begin_scan(struct core *core, struct lease *lease);
/* After a complete scan's members and exits have been reported. */
void core_take_scan(struct core *core, struct lease *lease, uint64_t stamp);
/* The same for a routine scan, which also sets each live member's host_bytes. */
void core_take_routine_scan(struct core *core, struct lease *lease, uint64_t stamp);
/* Whether a complete scan that began after the stamp has finished. If not, one is asked for. */
bool core_members_are_known(struct core *core, struct lease *lease, uint64_t since_stamp);

/* Requests that act on a lease. */

/* Cancels a request, or drains a lease whose client has heard of its grant. */
void core_stop(struct core *core, struct lease *lease);
/* A waiter keeps its time of arrival. */
void core_change_priority(struct core *core, struct lease *lease, enum priority priority);
/* The ttl counts from now, or for a waiter from its grant. */
void core_change_ttl(struct core *core, struct lease *lease, usec_t ttl_usec);
/* Sends an ended lease's members SIGTERM, and SIGKILL after the grace, with a user's rights. */
void core_reclaim(struct core *core, struct lease *lease, uid_t uid, usec_t grace_usec);
/* Sends the members one signal. -ENOBUFS if too many are still to be sent. */
int core_signal(struct core *core, struct lease *lease, struct signal_order order);
/* Accepts a stuck lease's loss. -EBUSY while a member holds memory, which is then no loss. */
int core_write_off(struct core *core, struct lease *lease, const char *why);
/* Closes a lease without checking its memory, because the host or the driver has restarted. */
void core_interrupt(struct core *core, struct lease *lease, const char *why);

/* Closes a restored lease that had closed before the restart, when that could not be saved. */
void core_close_again(struct core *core, struct lease *lease);

/* The next signal for the owner to send, if one is ready. It goes to the members marked `targeted`.
 */
bool core_take_signal(struct core *core, struct lease *lease, struct signal_order *ret);
/* Why a signal on behalf of `uid` must not go to the member, or NULL if it may. */
const char *core_signal_objection(const struct lease *lease, const struct member *member,
                                  uid_t uid);

/* When the lease will be drained for its age, or USEC_INFINITY. */
usec_t core_time_limit(const struct core *core, const struct lease *lease);
/* What a draining lease's client is told. A server only yields to the broker's own max-time. */
enum drain_cause core_drain_code(const struct core *core, const struct lease *lease);

/* Parking. */

int core_allow_park(struct core *core, struct lease *lease, struct error *error);
void core_claim_parked(struct core *core, struct lease *lease);
void core_abandon_park(struct core *core, struct lease *lease, const char *why);
/* Queues a parked lease. -EINVAL for any other, or one that is being drained. */
int core_resume(struct core *core, struct lease *lease, bool passive);
