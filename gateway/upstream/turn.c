/* Each step_ function returns the next state, or its own while that has to wait. */

#include "gateway/upstream/turn.h"

#include <signal.h>

#include "client/broker/exit-status.h"

#include "common/http/peer.h"
#include "common/hub-cache.h"
#include "common/text.h"
#include "gateway/engine/fallback.h"
#include "gateway/upstream/check.h"
#include "gateway/upstream/lease.h"
#include "gateway/upstream/saved-cache.h"

#define COMMAND_REQUESTS_DEFAULT 64
#define WORKER_REQUESTS_DEFAULT                                       \
    4 /* as many as it answers at once; more would only delay a yield \
       */
#define SILENT_RETRIES_MAX 2
#define RETRY_FIRST_USEC USEC_PER_SEC
#define RETRY_MAX_USEC (30 * USEC_PER_SEC)
/* How long a request outlasts a broker that is restarting. */
#define BROKER_PATIENCE_USEC (3 * USEC_PER_SEC)

size_t upstream_request_limit(const struct upstream *upstream) {
    return upstream->options.parallel
               ?: upstream_has_command(upstream) ? COMMAND_REQUESTS_DEFAULT
                                                 : WORKER_REQUESTS_DEFAULT;
}

usec_t upstream_idle_deadline(const struct upstream *upstream) {
    if (upstream->state != UPSTREAM_READY || upstream->n_running > 0 ||
        upstream_has_waiters(upstream))
        return USEC_INFINITY;
    return saturating_add(upstream->last_used_usec, upstream->turn.idle_usec);
}

void upstream_clear_turn(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;

    upstream_cancel_check(upstream);
    subprocess_done(&upstream->download);
    subprocess_done(&upstream->process.keeper);
    upstream_close_lease(upstream);
    model_entry_unref(turn->entry);
    words_done(&turn->fallback_command);
    words_done(&turn->fallback_environment);
    *turn = (struct upstream_turn){.check_usec = USEC_INFINITY, .cut_off_usec = USEC_INFINITY};
}

static enum upstream_state end_turn(struct upstream *upstream) {
    if (upstream->turn.granted_usec) {
        upstream->last_cause = upstream->turn.leaving;
        upstream->released_usec = now_usec(CLOCK_MONOTONIC);
    }
    upstream_clear_turn(upstream);
    return UPSTREAM_UNLOADED;
}

/* Each failure in a row doubles the pause before the next try. */
static void fail_to_start(struct upstream *upstream, const char *what, const char *output) {
    const char *why_not_worker = upstream->turn.fallback_reason.message;
    usec_t pause_usec = MIN(RETRY_FIRST_USEC << MIN(upstream->n_failed_starts, 16), RETRY_MAX_USEC);

    upstream->n_failed_starts++;
    upstream->retry_usec = now_usec(CLOCK_MONOTONIC) + pause_usec;
    upstream_log(upstream, LOG_ERR, "%s", what);
    for (const char *line = output; *(line += strspn(line, "\r\n")); line += strcspn(line, "\r\n"))
        upstream_log(upstream, LOG_ERR, "| %.*s", (int)strcspn(line, "\r\n"), line);
    upstream_fail(upstream, "engine_failed", EXIT_FAILURE, "%.60s%s%.*s: %.100s%s%s",
                  upstream->entry->name, *why_not_worker ? ": " : "", 200, why_not_worker, what,
                  *output ? "; its last lines:\n" : "", output);
}

/* An engine that has started before, or that was killed, may well start the next time. So its
 * requests go on waiting for a few more tries. */
static bool tries_again(struct upstream *upstream, bool was_killed, const char *what) {
    if (upstream->n_failed_starts >= SILENT_RETRIES_MAX || (upstream->n_loads == 0 && !was_killed))
        return false;
    upstream->n_failed_starts++;
    upstream_log(upstream, LOG_WARNING, "%s; trying again", what);
    upstream_leave(upstream, LEAVE_FAILED);
    return true;
}

static enum upstream_state fail_without_lease(struct upstream *upstream) {
    const struct client_lease *lease = &upstream->lease;

    bool is_broken =
        lease->failure == CLIENT_LEASE_FAILURE_INPUT || lease->refusal == REFUSAL_WORKER;

    upstream_fail(upstream, is_broken ? "engine_failed" : "no_lease",
                  client_lease_exit_status(lease) ?: EXIT_NO_LEASE, "%s: %s",
                  is_broken ? "cannot load the model" : "no lease on the GPU",
                  *lease->reason.message ? lease->reason.message : "the broker cannot be reached");
    return end_turn(upstream);
}

static bool is_needed(const struct upstream *upstream) {
    return upstream->wanted || upstream_has_waiters(upstream);
}

/* Before the grant */

static enum upstream_state prepare(struct upstream *upstream) {
    struct error error;

    upstream->turn.file = model_file_facts(upstream->turn.entry->model);
    if (upstream_prepare_lease(upstream, &error) >= 0)
        return UPSTREAM_PREPARING;
    fail_to_start(upstream, error.message, "");
    return end_turn(upstream);
}

static bool needs_download(const char *model) {
    _cleanup_free_ char *path = NULL;

    return model && hub_is_name(model) && hub_cache_find(model, &path, NULL) == -ENOENT;
}

static enum upstream_state step_unloaded(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;
    const struct model_entry *entry = upstream->entry;
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (now < upstream->retry_usec)
        LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link)
            upstream_refuse_waiter(waiter);
    if (!is_needed(upstream) || upstream->held_back || now < upstream->ask_after_usec)
        return UPSTREAM_UNLOADED;

    upstream->ask_after_usec = 0;
    turn->entry = model_entry_ref(upstream->entry);
    turn->asked_usec = now;
    turn->passive = entry->keep && !upstream_has_waiters(upstream);
    turn->idle_usec = entry->has_idle ? entry->idle_usec
                      : entry->keep   ? USEC_INFINITY
                                      : upstream->settings->idle_usec;
    if (!needs_download(entry->model))
        return prepare(upstream);

    upstream_log(upstream, LOG_INFO, "downloading %s", entry->model);
    (void)subprocess_start(&upstream->download,
                           (const char *const[]){"/proc/self/exe", "pull", "--quiet",
                                                 "--with-parent", entry->model, NULL},
                           SUBPROCESS_CAPTURE, USEC_INFINITY);
    return UPSTREAM_DOWNLOADING;
}

/* A download goes on when its clients give up, since they would only start it again. */
static enum upstream_state step_downloading(struct upstream *upstream) {
    if (upstream->turn.leaving != LEAVE_NONE)
        return end_turn(upstream);
    if (!subprocess_process(&upstream->download))
        return UPSTREAM_DOWNLOADING;
    if (upstream->download.status == 0)
        return prepare(upstream);

    fail_to_start(upstream, "the download failed", buffer_string(&upstream->download.errors));
    return end_turn(upstream);
}

static bool fall_back(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;

    if (upstream->lease.failure != CLIENT_LEASE_FAILURE_INPUT || upstream_has_command(upstream) ||
        key_generate(turn->fallback_key) < 0 ||
        fallback_command(turn->entry, &upstream->options, turn->fallback_key,
                         &turn->fallback_command, &turn->fallback_environment) < 0)
        return false;

    turn->fallback_reason = upstream->lease.reason;
    upstream_log(upstream, LOG_WARNING, "using llama-server, because the worker cannot run it: %s",
                 turn->fallback_reason.message);
    return true;
}

static enum upstream_state fail_before_asking(struct upstream *upstream) {
    usec_t now = now_usec(CLOCK_MONOTONIC);

    if (upstream->lease.failure == CLIENT_LEASE_FAILURE_NO_BROKER &&
        upstream_has_waiters(upstream) &&
        now < CONTAINER_OF(upstream->waiters.next, struct upstream_waiter, link)->since_usec +
                  BROKER_PATIENCE_USEC) {
        upstream->ask_after_usec = now + BROKER_REDIAL_USEC;
        return end_turn(upstream);
    }
    upstream_log(upstream, LOG_ERR, "%s", upstream->lease.reason.message);
    return fail_without_lease(upstream);
}

static enum upstream_state step_preparing(struct upstream *upstream) {
    struct client_lease *lease = &upstream->lease;

    if (lease->state == CLIENT_LEASE_OVER && !fall_back(upstream))
        return fail_before_asking(upstream);
    if (lease->state == CLIENT_LEASE_OVER && prepare(upstream) != UPSTREAM_PREPARING)
        return UPSTREAM_UNLOADED;
    if (upstream->turn.leaving != LEAVE_NONE || !is_needed(upstream))
        return end_turn(upstream);
    if (lease->state == CLIENT_LEASE_PREPARING || containers_are_busy(&upstream->containers))
        return UPSTREAM_PREPARING;

    upstream_submit_lease(upstream);
    return lease->state == CLIENT_LEASE_OVER ? fail_before_asking(upstream) : UPSTREAM_QUEUED;
}

/* After the grant */

static enum upstream_state begin_leaving(struct upstream *upstream) {
    upstream_cancel_check(upstream);
    upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
    engine_process_stop(&upstream->process);
    saved_cache_begin(upstream);
    return UPSTREAM_STOPPING;
}

static enum upstream_state fail_and_leave(struct upstream *upstream, const char *what) {
    char sentence[600];

    (void)snprintf(sentence, sizeof(sentence), "the engine %s", what);
    fail_to_start(upstream, sentence, engine_process_last_lines(&upstream->process));
    upstream_leave(upstream, LEAVE_FAILED);
    return begin_leaving(upstream);
}

static enum upstream_state start_engine(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;
    const struct model_entry *entry = turn->entry;
    struct error error;
    int r = 0;

    turn->check_usec = now_usec(CLOCK_MONOTONIC);
    turn->granted_usec = turn->granted_usec ?: turn->check_usec;
    if (!entry->model)
        r = engine_process_start(&upstream->process, &entry->command, &entry->environment,
                                 entry->folder, upstream->lease.grant, &error);
    else if (upstream_has_command(upstream))
        r = engine_process_start(&upstream->process, &turn->fallback_command,
                                 &turn->fallback_environment, NULL, upstream->lease.grant, &error);
    return r < 0 ? fail_and_leave(upstream, error.message) : UPSTREAM_STARTING;
}

/* A load that has begun goes on when its clients leave. Otherwise a client that times out during
 * the load and tries again would restart it each time, and never be served. */
static enum upstream_state step_queued(struct upstream *upstream) {
    const struct client_lease *lease = &upstream->lease;
    struct upstream_turn *turn = &upstream->turn;

    if (lease->state == CLIENT_LEASE_HELD)
        return turn->leaving >= LEAVE_CHANGED ? begin_leaving(upstream) : start_engine(upstream);
    if (lease->refusal == REFUSAL_WORKER && tries_again(upstream, false, lease->reason.message))
        return end_turn(upstream);
    if (lease->state == CLIENT_LEASE_OVER && lease->refusal >= 0 && turn->leaving < LEAVE_CHANGED)
        return fail_without_lease(upstream);
    if (lease->state != CLIENT_LEASE_WAITING || turn->leaving >= LEAVE_ASKED)
        return end_turn(upstream);

    if (lease->loading) {
        turn->granted_usec = turn->granted_usec ?: now_usec(CLOCK_MONOTONIC);
    } else if (!is_needed(upstream)) {
        upstream_log(upstream, LOG_INFO, "no request is waiting any more: leaving the queue");
        return end_turn(upstream);
    } else if (turn->passive && turn->has_obstacle && upstream_has_waiters(upstream)) {
        return end_turn(upstream);
    }
    upstream_offer_callers(upstream);
    return UPSTREAM_QUEUED;
}

/* Each lease answers the requests that it was loaded for, even if it is drained at once. Otherwise
 * a stream of jobs could keep every request waiting. */
static enum upstream_state become_ready(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;

    if (turn->ready_usec)
        return UPSTREAM_READY;

    turn->ready_usec = upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
    LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link)
        turn->n_owed += turn->n_owed < upstream_request_limit(upstream);
    upstream->n_loads++;
    upstream->n_failed_starts = 0;
    upstream->failure_code = NULL;
    upstream->wanted = false;

    upstream_log(upstream, LOG_INFO, "serving %s under %s", upstream->entry->name,
                 upstream->lease.id);
    if (upstream_has_command(upstream) && upstream->n_loads == 1 &&
        tcp_port_is_open_to_network(upstream->process.port))
        upstream_log(upstream, LOG_WARNING,
                     "the engine listens on every address, where no key guards it; give its "
                     "command --host ${HOST}");
    return UPSTREAM_READY;
}

/* Returns whether the engine or the lease has gone from under a turn that had begun to serve. */
static bool notice_loss(struct upstream *upstream) {
    bool exited = upstream_has_command(upstream) && !engine_process_is_alive(&upstream->process);

    if (exited && upstream->turn.leaving < LEAVE_FAILED)
        upstream_log(upstream, LOG_WARNING, "the engine exited with status %d",
                     upstream->process.keeper.status);
    if (exited || upstream->lease.state != CLIENT_LEASE_HELD)
        upstream_leave(upstream, LEAVE_FAILED);
    return exited;
}

static enum upstream_state leave_after_early_exit(struct upstream *upstream) {
    int status = upstream->process.keeper.status;
    char what[64];

    (void)snprintf(what, sizeof(what), "exited with status %d before it was ready", status);
    return tries_again(upstream, status == EXIT_SIGNAL_BASE + SIGKILL, what)
               ? begin_leaving(upstream)
               : fail_and_leave(upstream, what);
}

static enum upstream_state step_starting(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;
    struct error error;

    if (turn->ready_usec) {
        (void)notice_loss(upstream);
        if (turn->leaving != LEAVE_NONE) {
            upstream_cancel_check(upstream);
            turn->n_owed = 0;
            return UPSTREAM_READY;
        }
    } else if (turn->leaving >= LEAVE_CHANGED ||
               (turn->leaving != LEAVE_NONE && !upstream_has_waiters(upstream))) {
        return begin_leaving(upstream);
    } else if (upstream_has_command(upstream) && !engine_process_is_alive(&upstream->process)) {
        return leave_after_early_exit(upstream);
    }

    int r = upstream_check(upstream, &error);
    if (r < 0)
        return fail_and_leave(upstream, error.message);
    return r > 0 ? become_ready(upstream) : UPSTREAM_STARTING;
}

static enum upstream_state step_ready(struct upstream *upstream) {
    struct upstream_turn *turn = &upstream->turn;

    (void)notice_loss(upstream);
    if (turn->leaving == LEAVE_NONE &&
        now_usec(CLOCK_MONOTONIC) >= upstream_idle_deadline(upstream)) {
        upstream_log(upstream, LOG_INFO, "idle for %s: giving the card back",
                     FORMAT_DURATION(turn->idle_usec));
        upstream_leave(upstream, LEAVE_IDLE);
    }
    if (!upstream_has_waiters(upstream) || turn->leaving >= LEAVE_CHANGED)
        turn->n_owed = 0;
    if (turn->leaving != LEAVE_NONE && upstream->n_running == 0 && turn->n_owed == 0)
        return begin_leaving(upstream);

    client_lease_set_idle(&upstream->lease,
                          upstream->n_running == 0 && !upstream_has_waiters(upstream));
    return UPSTREAM_READY;
}

static enum upstream_state step_stopping(struct upstream *upstream) {
    if (engine_process_is_alive(&upstream->process) || saved_cache_is_busy(upstream))
        return UPSTREAM_STOPPING;

    /* If it was the keeper that was killed, it has left its descendants behind. */
    if (upstream->process.keeper.timed_out ||
        upstream->process.keeper.status == EXIT_SIGNAL_BASE + SIGKILL)
        client_lease_signal_members(&upstream->lease, SIGKILL);
    client_lease_end(&upstream->lease);
    return UPSTREAM_RELEASING;
}

static enum upstream_state step_releasing(struct upstream *upstream) {
    return upstream->lease.state == CLIENT_LEASE_OVER && upstream->n_running == 0
               ? end_turn(upstream)
               : UPSTREAM_RELEASING;
}

bool upstream_step(struct upstream *upstream) {
    static enum upstream_state (*const steps[])(struct upstream *upstream) = {
        [UPSTREAM_UNLOADED] = step_unloaded,   [UPSTREAM_DOWNLOADING] = step_downloading,
        [UPSTREAM_PREPARING] = step_preparing, [UPSTREAM_QUEUED] = step_queued,
        [UPSTREAM_STARTING] = step_starting,   [UPSTREAM_READY] = step_ready,
        [UPSTREAM_STOPPING] = step_stopping,   [UPSTREAM_RELEASING] = step_releasing,
    };
    bool had_waiters = upstream_has_waiters(upstream);

    enum upstream_state next = steps[upstream->state](upstream);
    if (next == upstream->state)
        return had_waiters != upstream_has_waiters(upstream);
    upstream->state = next;
    upstream->changed = true;
    return true;
}
