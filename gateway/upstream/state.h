/* An upstream is one model's engine, which is the worker or an outside program, and the lease that
 * it runs under. It knows nothing of HTTP clients, only that some wait for it and some use it.
 *
 * This file has its data, and what the other files here share. upstream.h is the interface. */
#pragma once

#include "client/launch/containers.h"
#include "common/http/client.h"
#include "common/list.h"
#include "common/random.h"
#include "gateway/catalog/catalog.h"
#include "gateway/engine/process.h"

enum upstream_state {
    UPSTREAM_UNLOADED,
    UPSTREAM_DOWNLOADING,
    UPSTREAM_PREPARING, /* its size is being estimated, or its container looked up */
    UPSTREAM_QUEUED,    /* at the broker, which also loads a worker in this state */
    UPSTREAM_STARTING,  /* it has its lease, and the engine has not answered yet */
    UPSTREAM_READY,
    UPSTREAM_STOPPING,  /* an outside engine has been told to exit, or the worker to save */
    UPSTREAM_RELEASING, /* the broker is confirming that the memory is back */
};

/* Why an upstream gives up its lease. A cause overrides those above it in this list. */
enum leave_cause {
    LEAVE_NONE,
    LEAVE_IDLE,
    LEAVE_ROOM, /* for another of the gateway's models */
    LEAVE_YIELD,
    LEAVE_ASKED,
    /* From here on, the requests that it was loaded for are not given to this engine either. */
    LEAVE_CHANGED, /* its settings or its file */
    LEAVE_FAILED,
    LEAVE_STOP,
};

/* What the command line says about every model. */
struct upstream_settings {
    struct lease_options lease;
    usec_t idle_usec;
    uint64_t saved_cache_bytes; /* for each model */
    bool is_only_model;
    struct http_client *http;
};

/* A request that waits for an upstream. */
struct upstream_waiter {
    struct list link; /* in upstream.waiters, oldest first, or in no list */
    usec_t since_usec;

    /* Who asks, in case it is a job that holds the card. */
    uint64_t socket_inode; /* 0 if unknown */
    const char *lender;    /* the id of a lease, or NULL */
    unsigned offered_in;   /* the upstream's `n_asks` when the broker was told of it */

    bool refused; /* it has been taken off the list; the upstream's `failure` says why */
};

/* All that starts afresh with each lease. */
struct upstream_turn {
    struct model_entry *entry; /* the one that it was started from */
    struct model_file_facts file;
    struct words fallback_command, fallback_environment; /* empty unless llama-server runs it */
    struct error fallback_reason;
    char fallback_key[KEY_SIZE];

    bool passive;      /* nobody waits for it, so it drains nobody */
    bool has_obstacle; /* the broker has said what it waits for, or is away */
    bool lacks_memory;
    bool has_served;
    char behind[320]; /* the lease that it cannot run beside */

    struct http_transfer *check; /* asks the engine whether it is ready, or to save its cache */
    struct buffer check_reply;
    usec_t check_usec;

    usec_t asked_usec, granted_usec, ready_usec; /* `ready_usec` is 0 until it first is */
    usec_t idle_usec;
    size_t n_owed; /* requests that it still takes, even if it has been told to leave */
    enum leave_cause leaving;
    usec_t cut_off_usec; /* when the replies that are under way are ended */
};

struct upstream {
    struct list link; /* in upstreams.all */
    const struct upstream_settings *settings;
    struct model_entry *entry; /* the catalog's newest */
    bool removed;              /* from the catalog: it goes once nothing uses it */
    size_t n_references;       /* from requests */

    enum upstream_state state;
    struct upstream_turn turn;
    struct lease_options options;
    struct client_lease lease;
    struct containers containers;
    struct engine_process process;
    struct subprocess download;
    int cache_fd; /* see saved-cache.h; negative until it is made */

    struct list waiters; /* struct upstream_waiter */
    size_t n_running;
    bool wanted;     /* it is to be loaded even if no request waits */
    bool held_back;  /* if it asked for a lease now, it would take back the room that it made */
    bool stop_asked; /* by `berthctl stop`, or the end of its own --max-time */
    usec_t ask_after_usec;
    enum leave_cause last_cause;
    usec_t last_used_usec, released_usec;

    /* The latest failure to load. */
    char failure[1536];
    const char *failure_code; /* NULL once it has loaded again */
    int exit_status;          /* the one that goes with it */
    unsigned n_failed_starts; /* in a row */
    usec_t retry_usec;        /* until then, requests get that failure at once */

    /* For the lists and the status. */
    cJSON *description; /* the worker's own list of models, or NULL */
    unsigned n_asks, n_loads;
    uint64_t n_waits;
    uint64_t bytes; /* of the largest pool: the last peak, or before that the budget or the file */
    bool measured;
    double tokens_per_second; /* of the latest reply that said, or NAN */
    bool changed;             /* since the broker was last told */
};

/* Whether an outside program runs the model in this turn. */
static inline bool upstream_has_command(const struct upstream *upstream) {
    return !upstream->turn.entry->model || upstream->turn.fallback_command.count > 0;
}

static inline bool upstream_has_waiters(const struct upstream *upstream) {
    return !list_is_empty(&upstream->waiters);
}

/* Logs a line, with the model's name unless it is the only one. --quiet leaves out LOG_INFO. */
void upstream_log(const struct upstream *upstream, int priority, const char *format, ...)
    _printf_(3, 4);

/* Records why the model cannot be loaded, and refuses every request that waits for it. */
void upstream_fail(struct upstream *upstream, const char *code, int exit_status, const char *format,
                   ...) _printf_(4, 5);
void upstream_refuse_waiter(struct upstream_waiter *waiter);

/* Has it take no more requests, and give up its lease once the replies under way have ended. */
void upstream_leave(struct upstream *upstream, enum leave_cause cause);
