/* A lease, from its request to its close. Plain data, owned by whoever submits it to the core.
 *
 * Times are CLOCK_MONOTONIC and only ever decide how long to wait. What came before what is decided
 * by stamps, which the core counts out. */
#pragma once

#include "brokerd/core/card.h"
#include "brokerd/core/growth.h"
#include "common/protocol.h"

#define LEASE_ID_SIZE 72
#define REASON_SIZE 512

/* A GPU context with no tensors in it: the runtime, its kernels and its libraries' workspaces. */
#define IDLE_CONTEXT_MAX_BYTES (896 * MIB)

enum park_step {
    PARK_NONE,
    PARK_ALLOWED,
    PARK_CLAIMED, /* the client says it is done; the driver has yet to agree */
};

enum client_state {
    CLIENT_GONE,
    CLIENT_EXPECTED, /* the broker has restarted, and the client has yet to reattach */
    CLIENT_PRESENT,
};

/* A later one includes an earlier. */
enum scan_kind {
    SCAN_NONE,
    SCAN_ROUTINE,  /* looks at new processes, when there is time */
    SCAN_COMPLETE, /* a decision waits for it, so it must miss no member */
};

struct signal_order {
    int number;
    uid_t uid;       /* whose rights it is sent with */
    bool spares_job; /* the client signals the job itself */
    bool top_down;   /* a member gets it once its parent has exited, or after half the grace */
    bool continues;  /* SIGCONT follows, since a stopped process acts on no other signal */
    bool urgent;     /* it must not wait behind a scan */
    uint64_t stamp;
};

/* What a request with a model would take on one kind of card. */
struct card_estimate {
    uint64_t needs_bytes,
        host_needs_bytes;         /* its budgets there; the second is 0 with no estimate */
    uint64_t pool_bytes[N_POOLS]; /* what the model alone takes from the card's pools */
    uint64_t process_bytes;       /* and what its worker takes as ordinary memory */
};

struct request {
    char *name, *group, *command; /* owned; the last two may be NULL */
    uid_t uid;
    enum priority priority;
    char address[PCI_ADDRESS_SIZE];               /* empty for any card */
    int vendor;                                   /* an enum vendor, or -1 for any */
    uint64_t needs_bytes;                         /* its VRAM budget, or 0 */
    uint64_t host_needs_bytes;                    /* its budget of host RAM, GTT included, or 0 */
    bool share;                                   /* it may run beside others on an APU too */
    bool estimated, vram_learned, host_learned;   /* how it came by those budgets, if not stated */
    struct card_estimate estimates[N_CARD_KINDS]; /* one replaces those budgets at the grant */
    uint64_t profile;          /* the key under which runs of this job are remembered, or 0 */
    bool from_gateway;         /* its client chooses which of its own leases makes way */
    struct process_id gateway; /* that client */
    usec_t min_turn_usec;
    usec_t patience_usec;                                     /* USEC_INFINITY for the broker's */
    usec_t wait_usec, max_time_usec, ttl_usec, park_ttl_usec; /* each may be USEC_INFINITY */
    bool pinned, passive, vfio;
    bool requeues;   /* its client asks again after it has yielded */
    bool has_work;   /* it is passive, and was not idle when it yielded */
    bool supervised; /* the client is the job's subreaper, so the lease ends with its last member */
    bool has_owner;  /* the lease ends with a process, such as a shell, and not with its client */
    bool owner_is_interactive;
    bool from_wrapper; /* the client asks on behalf of a job or a worker */
    bool no_borrow;
    bool follows, is_followed; /* it has companions, as in companions.h */
    unsigned listed_at;        /* its card's place in the list, as the client wrote that */

    bool states_deadline; /* the client has said how long its drain takes, in the next two */
    usec_t grace_usec, drain_max_usec;
    int stop_signal;
};

struct member {
    struct process_id id;
    char name[16];

    bool worker;
    bool lent;             /* it is a borrower's member too */
    bool has_held;         /* in any reading so far */
    uint64_t exited_stamp; /* 0 while it lives */

    bool signalled; /* in the top-down stop that is under way */
    bool targeted;  /* by the signal that core_take_signal() gave last */

    /* By the last scan. */
    uid_t uid;
    pid_t parent_pid;
    uint64_t cpu_ticks;
    usec_t active_usec;     /* when it was last seen to use the CPU or the GPU */
    usec_t busy_until_usec; /* until when it counts as at work; 0 before the first scan */

    /* By the last reading. */
    bool holds; /* memory on the card, or a compute context */
    bool unreadable;
    uint64_t bytes[N_POOLS];
    uint64_t host_bytes;
};

struct obstacle {
    enum wait_cause cause;
    struct core_card *card; /* may be NULL */
    struct lease *lease; /* the holder or waiter in the way, or NULL; renewed by core_advance() */
    uint64_t number;     /* of that lease, which tells a change from a reused address */
    char id[LEASE_ID_SIZE]; /* the same. Far back in a long queue, only this is safe to use */
    bool lingering;         /* its job has exited, and left processes behind */
};

/* How far a waiter has come in having the holders counted once more. */
struct recount {
    usec_t begun_usec;
    uint64_t begun_stamp, measured_stamp;
    bool done;
};

struct lease {
    struct request request;
    uint64_t number; /* the order of arrival */
    char id[LEASE_ID_SIZE];
    enum lease_state state;
    struct core_card *card; /* set from the grant on */
    struct lease *parent;   /* the lease whose card it borrows */
    bool has_lent;
    bool has_all_cards; /* the companions that follow it have theirs */

    /* Its processes. */
    struct process_id job;  /* the one that its client has named, or zero */
    struct member *members; /* in order of PID */
    size_t n_members;
    uint64_t last_exit_stamp;
    enum scan_kind scan_wanted; /* for the owner to act on */
    bool scan_urgent;           /* even a routine scan must not be put off */
    uint64_t routine_scan_stamp,
        measured_stamp; /* of the last routine scans: begun, and finished */
    usec_t scan_asked_usec, scan_begun_usec, scanned_usec;
    uint64_t scan_begun_stamp, scanned_stamp; /* of the last complete scans: begun, and finished */
    struct signal_order signals[8];           /* still to be sent, oldest first */
    size_t n_signals;
    struct signal_order top_down; /* the stop under way; its number is 0 if there is none */
    usec_t top_down_usec, top_down_pass_usec;
    usec_t stop_signal_usec; /* when the members of a draining lease were signalled, or 0 */
    bool killed;
    bool stepped_in;  /* the broker is carrying out the drain */
    usec_t kill_usec; /* when the members get SIGKILL, or USEC_INFINITY */
    uid_t kill_uid;

    /* Its client. */
    enum client_state client;
    usec_t client_usec;    /* when that last changed */
    uint64_t client_stamp; /* the same */
    uint64_t released_stamp;
    bool grant_sent; /* to this client or an earlier one */
    bool idle;
    usec_t idle_usec; /* since when */
    bool finished;    /* it has said that the job ended on purpose */
    bool peer_exited, peer_stopped, orphan_reported;
    bool keeps_context; /* its job goes on after the release, with an idle GPU context */
    bool owner_exited;
    int exit_status; /* as its client reported it, or -1 */

    /* Waiting. */
    usec_t queued_usec;
    uint64_t queued_stamp;
    struct obstacle obstacle;
    struct recount recount;
    size_t position;           /* in the queue, from 1; in a long queue it can be a moment old */
    uint64_t own_lease_number; /* a lease that the same process or shell holds already, or 0 */
    double use_seconds;        /* its user's recent use, if it leads in a fair queue */
    unsigned n_obstacles;      /* counts the changes that are worth telling */

    /* Running. */
    unsigned n_grants; /* more than one after parking */
    usec_t granted_usec, turn_began_usec, waited_usec;
    bool contested, warned, overdue;
    bool went_ahead; /* of a waiter that could not start yet */
    bool ttl_ran_out;
    uint64_t expired_stamp;        /* its ttl ran out, or its owner exited */
    uint64_t expiry_scanned_stamp; /* its members were known after that */
    enum drain_cause drain;
    usec_t drain_usec;
    uint64_t drain_stamp;
    enum park_step park;
    usec_t park_usec; /* of the last step */
    uint64_t park_stamp, unparked_bytes;

    /* Memory. */
    int64_t saved_baseline[N_POOLS]; /* BASELINE_UNKNOWN once void, until the next reading */
    uint64_t used_bytes[N_POOLS];    /* by its members */
    uint64_t excess_bytes[N_POOLS];  /* over the saved baseline, and charged to this lease */
    int64_t rise_bytes[N_POOLS];     /* the same, but negative if the baseline is lower */
    uint64_t peak_bytes[N_POOLS], host_peak_bytes;
    bool over_budget;
    bool spills;  /* the carve-out has been too full for its VRAM budget */
    bool sampled; /* a reading came while it ran, so a peak of 0 means something */

    /* The guard. */
    struct growth growth;
    usec_t measured_usec; /* when a scan last gave its members' host memory */
    bool guard_warned;

    /* Doubt. */
    struct client_figures
        *bystanders; /* the clients outside the lease, as they were at its grant */
    size_t n_bystanders;
    bool saw_screen, saw_hidden_compositor; /* in any reading since the grant */
    uint64_t doubt_bytes;
    /* How far the baseline was under the saved one in the last reading taken while the lease ran:
     * the part that doubt explains, and the part that a second reading must confirm. */
    uint64_t doubted_fall_bytes[N_POOLS], unconfirmed_fall_bytes[N_POOLS];

    /* Ending. */
    usec_t ended_usec, closed_usec;
    uint64_t ended_stamp;
    bool measured;               /* excess_bytes are from a reading begun after the end */
    uint64_t least_excess_bytes; /* in all guarded pools, of any reading since the end */
    usec_t excess_fell_usec;     /* when that last fell; 0 before the first such reading */
    bool search_ordered;         /* for a holder that the probe does not know of */
    bool placeholder;            /* stands in for whatever damaged saved state held */
    enum outcome outcome;
    enum refusal refusal;
    char reason[REASON_SIZE]; /* for the drain or the refusal */
    char *last_wait_reason;   /* owned: why it was still waiting when it timed out, or NULL */

    struct list queue_link;   /* core.queue */
    struct list leader_link;  /* core.leaders */
    struct list user_link;    /* a ring of its user's waiters in its class, from their leader on */
    struct list granted_link; /* core.granted */
    struct list changed_link; /* core.changed */
    struct list *last_borrower; /* scratch: the queue link of the latest waiter for its card */
};

/* Whether the request may be served by this card. */
bool request_accepts(const struct request *request, const struct card *card);

void lease_init(struct lease *lease);
void lease_done(struct lease *lease);
/* Gives it its number, and an id that is safe in a shell, an environment and a file name. */
void lease_identify(struct lease *lease, uint64_t number);

static inline bool lease_is_queued(const struct lease *lease) {
    return !list_is_empty(&lease->queue_link);
}

static inline bool lease_leads(const struct lease *lease) {
    return !list_is_empty(&lease->leader_link);
}

static inline bool lease_is_running(const struct lease *lease) {
    return lease->state == LEASE_ACTIVE || lease->state == LEASE_DRAINING ||
           lease->state == LEASE_PARKED;
}

static inline bool lease_is_ending(const struct lease *lease) {
    return lease->state == LEASE_RELEASING || lease->state == LEASE_STUCK;
}

/* Running, and not parked. */
static inline bool lease_is_on_card(const struct lease *lease) {
    return lease->state == LEASE_ACTIVE || lease->state == LEASE_DRAINING;
}

/* Whether it outlives its connection. */
static inline bool lease_is_durable(const struct lease *lease) {
    return lease->request.has_owner || lease->request.ttl_usec != USEC_INFINITY;
}

/* A sharer with no budget at all runs alone, and is measured. */
static inline bool request_has_size(const struct request *request) {
    return request->needs_bytes > 0 || (request->share && request->host_needs_bytes > 0);
}

/* Whether it runs beside other sized leases. A borrower has all that its parent has, so it is sized
 * only once it stands alone. A gateway's is the exception, as it is no part of the parent's job. */
static inline bool lease_is_sized(const struct lease *lease) {
    return request_has_size(&lease->request) && (!lease->parent || lease->request.from_gateway);
}

/* The lease whose members this one's are too, or NULL. A gateway's model has processes of its own.
 */
static inline struct lease *lease_enclosing(const struct lease *lease) {
    return lease->request.from_gateway ? NULL : lease->parent;
}

static inline bool leases_share_gateway(const struct lease *a, const struct lease *b) {
    return a->request.from_gateway && b->request.from_gateway && a->request.uid == b->request.uid &&
           process_id_equal(a->request.gateway, b->request.gateway);
}

struct member *lease_find_member(const struct lease *lease, struct process_id id);
/* The member with this PID that has not exited, or NULL. */
const struct member *lease_find_member_by_pid(const struct lease *lease, pid_t pid);
/* Adds a member that is not on the list yet. NULL if out of memory. */
struct member *lease_insert_member(struct lease *lease, struct process_id id);
/* The first member other than the worker that has not exited, or NULL. */
struct member *lease_find_live_member(const struct lease *lease);
/* Whether a supervised job has exited, so that the lease goes on only for what it left behind. */
bool lease_job_has_exited(const struct lease *lease);
/* Whether the member is a job that has released its lease, and holds only an idle context. */
bool lease_keeps_idle_context(const struct lease *lease, const struct member *member);
/* The first member that keeps the lease from being freed, or NULL. */
const struct member *lease_find_holder(const struct lease *lease);
/* What its members hold in a pool. Where NVML names no process, as in a container, it is the card's
 * rise, since nobody else should be on the card. */
uint64_t lease_held_bytes(const struct lease *lease, enum pool pool);
/* Its members' host memory: without its borrowers', and theirs alone. */
uint64_t lease_host_bytes(const struct lease *lease);
uint64_t lease_lent_bytes(const struct lease *lease);
/* Makes it a borrower of `lender`, or with NULL of nobody. */
void lease_set_parent(struct lease *borrower, struct lease *lender);
/* What has not come back: 0 until it has ended. */
uint64_t lease_residual(const struct lease *lease, enum pool pool);
usec_t lease_held_usec(const struct lease *lease, usec_t now);
