#include "gateway/upstream/upstream.h"

#include <math.h>

#include "common/api/models.h"

/* How long a broker has to name an obstacle, before its silence counts as one. */
#define BROKER_SILENCE_USEC (3 * USEC_PER_SEC)

struct upstream *upstream_new(const struct upstream_settings *settings, struct model_entry *entry) {
    struct upstream *upstream = malloc(sizeof(*upstream));
    if (!upstream)
        return NULL;

    *upstream = (struct upstream){
        .settings = settings,
        .entry = model_entry_ref(entry),
        .lease = CLIENT_LEASE_INIT,
        .containers = CONTAINERS_INIT,
        .process = ENGINE_PROCESS_INIT,
        .download = SUBPROCESS_INIT,
        .cache_fd = -EBADF,
        .bytes = MAX(entry->host_bytes, entry->vram_bytes) ?: model_file_facts(entry->model).bytes,
        .tokens_per_second = NAN,
        .changed = true,
    };
    list_init(&upstream->link);
    list_init(&upstream->waiters);
    upstream_clear_turn(upstream);
    return upstream;
}

void upstream_free(struct upstream *upstream) {
    list_remove(&upstream->link);
    upstream_clear_turn(upstream);
    engine_process_done(&upstream->process);
    model_entry_unref(upstream->entry);
    cJSON_Delete(upstream->description);
    safe_close(upstream->cache_fd);
    free(upstream);
}

void upstream_set_entry(struct upstream *upstream, struct model_entry *entry) {
    if (!model_entry_starts_alike(upstream->entry, entry)) {
        upstream_leave(upstream, LEAVE_CHANGED);
        upstream->n_failed_starts = 0;
        upstream->retry_usec = 0;
        upstream->failure_code = NULL;
        upstream->measured = false;
    }
    if (entry->has_idle && entry->idle_usec != upstream->entry->idle_usec)
        upstream->turn.idle_usec = entry->idle_usec;

    model_entry_ref(entry);
    model_entry_unref(upstream->entry);
    upstream->entry = entry;
    upstream->removed = false;
}

/* The event loop */

size_t upstream_watch(const struct upstream *upstream, struct pollfd fds[static UPSTREAM_FDS_MAX]) {
    const int candidates[UPSTREAM_FDS_MAX] = {
        client_lease_fd(&upstream->lease), containers_fd(&upstream->containers),
        upstream->process.keeper.pidfd,    engine_process_output_fd(&upstream->process),
        upstream->download.pidfd,
    };
    size_t n_fds = 0;

    for (size_t i = 0; i < ELEMENTSOF(candidates); i++)
        if (candidates[i] >= 0)
            fds[n_fds++] = (struct pollfd){candidates[i], POLLIN, 0};
    return n_fds;
}

static bool has_lease_open(const struct upstream *upstream) {
    return client_lease_fd(&upstream->lease) >= 0;
}

usec_t upstream_deadline(const struct upstream *upstream) {
    if (!has_lease_open(upstream))
        return upstream->ask_after_usec > now_usec(CLOCK_MONOTONIC) ? upstream->ask_after_usec
                                                                    : USEC_INFINITY;

    const usec_t deadlines_usec[] = {
        client_lease_deadline(&upstream->lease),
        upstream->containers.n_items > 0 ? containers_deadline(&upstream->containers)
                                         : USEC_INFINITY,
        upstream_idle_deadline(upstream),
        upstream->turn.check_usec,
        upstream->process.keeper.deadline_usec,
    };
    return earliest_usec(deadlines_usec, ELEMENTSOF(deadlines_usec));
}

void upstream_process(struct upstream *upstream) {
    if (!has_lease_open(upstream))
        return;

    bool was_loading = upstream->lease.loading;
    engine_process_update(&upstream->process);
    client_lease_process(&upstream->lease);
    if (upstream->containers.n_items > 0)
        containers_process(&upstream->containers);
    upstream->changed |= was_loading != upstream->lease.loading;
}

/* Requests */

/* A file that was overwritten no longer matches what the engine read of it. */
static void check_file(struct upstream *upstream) {
    const struct upstream_turn *turn = &upstream->turn;
    struct model_file_facts now = model_file_facts(turn->entry->model);

    if (now.bytes == BYTES_UNKNOWN ||
        (now.bytes == turn->file.bytes && now.modified_usec == turn->file.modified_usec))
        return;
    upstream_log(upstream, LOG_INFO, "%s has changed: loading it again", turn->entry->model);
    upstream_leave(upstream, LEAVE_CHANGED);
}

void upstream_add_waiter(struct upstream *upstream, struct upstream_waiter *waiter) {
    struct list *position = &upstream->waiters;

    while (position->prev != &upstream->waiters &&
           CONTAINER_OF(position->prev, struct upstream_waiter, link)->since_usec >
               waiter->since_usec)
        position = position->prev;
    list_insert_before(position, &waiter->link);

    if (upstream->state == UPSTREAM_READY && upstream->turn.leaving == LEAVE_NONE)
        check_file(upstream);
    if (upstream->state != UPSTREAM_READY || upstream->turn.leaving != LEAVE_NONE) {
        upstream->n_waits++;
        upstream->changed = true;
    }
}

bool upstream_takes_request(const struct upstream *upstream) {
    const struct upstream_turn *turn = &upstream->turn;

    return upstream->state == UPSTREAM_READY &&
           upstream->n_running < upstream_request_limit(upstream) &&
           (turn->leaving == LEAVE_NONE || (turn->leaving < LEAVE_CHANGED && turn->n_owed > 0));
}

void upstream_begin_request(struct upstream *upstream, struct upstream_waiter *waiter) {
    list_remove(&waiter->link);
    upstream->turn.n_owed = saturating_sub(upstream->turn.n_owed, 1);
    upstream->turn.has_served = true;
    upstream->n_running++;
    client_lease_set_idle(&upstream->lease, false);
}

void upstream_end_request(struct upstream *upstream) {
    upstream->n_running--;
    upstream->last_used_usec = now_usec(CLOCK_MONOTONIC);
}

void upstream_doubt(struct upstream *upstream, const char *why) {
    if (upstream->state != UPSTREAM_READY || upstream->turn.leaving >= LEAVE_FAILED)
        return;

    upstream_log(upstream, LOG_WARNING, "%s", why);
    if (upstream_has_command(upstream)) {
        upstream->state = UPSTREAM_STARTING;
        upstream->turn.check_usec = 0;
    } else {
        upstream_leave(upstream, LEAVE_FAILED);
    }
}

usec_t upstream_wait_deadline(const struct upstream *upstream, usec_t since_usec) {
    const struct upstream_turn *turn = &upstream->turn;
    usec_t deadline_usec = saturating_add(MAX(since_usec, upstream->last_used_usec),
                                          upstream->settings->lease.wait_usec);

    switch (upstream->state) {
    case UPSTREAM_UNLOADED:
        return upstream->held_back ? deadline_usec : USEC_INFINITY;
    case UPSTREAM_PREPARING:
    case UPSTREAM_QUEUED:
        if (upstream->lease.loading || upstream->download.pid)
            return USEC_INFINITY;
        return turn->has_obstacle ? deadline_usec
                                  : MAX(deadline_usec, turn->asked_usec + BROKER_SILENCE_USEC);
    case UPSTREAM_RELEASING:
        return deadline_usec;
    default:
        return USEC_INFINITY;
    }
}

const char *upstream_wait_reason(const struct upstream *upstream) {
    if (upstream->held_back)
        return "another model has its turn";
    if (*upstream->lease.reason.message)
        return upstream->lease.reason.message;
    return upstream->state == UPSTREAM_RELEASING ? "the last lease's memory is not back yet"
                                                 : "the broker does not answer";
}

/* Lists */

const char *upstream_state_name(const struct upstream *upstream) {
    switch (upstream->state) {
    case UPSTREAM_UNLOADED:
        if (upstream_has_waiters(upstream))
            return "waiting";
        if (upstream->failure_code)
            return "failed";
        return upstream->last_cause == LEAVE_YIELD ? "yielded" : "unloaded";
    case UPSTREAM_DOWNLOADING:
        return "downloading";
    case UPSTREAM_PREPARING:
    case UPSTREAM_QUEUED:
        if (upstream->lease.loading)
            return "loading";
        return upstream->turn.passive && upstream->last_cause == LEAVE_YIELD ? "yielded"
                                                                             : "waiting";
    case UPSTREAM_STARTING:
        return "loading";
    case UPSTREAM_READY:
        return "loaded";
    default:
        return "unloading";
    }
}

void upstream_describe(const struct upstream *upstream, cJSON *row) {
    json_set_string(row, "name", upstream->entry->name);
    json_set_string(row, "state", upstream_state_name(upstream));
    json_set_u64(row, "bytes", upstream->bytes);
    json_set_u64(row, "loads", upstream->n_loads);
    json_set_u64(row, "waits", upstream->n_waits);
    json_set_double(row, "tokens_per_second", round(upstream->tokens_per_second * 10) / 10);
    if (*upstream->lease.id)
        json_set_string(row, "lease", upstream->lease.id);
}

uint64_t upstream_context_length(const struct upstream *upstream) {
    const struct model_entry *entry = upstream->entry;

    return json_get_u64(api_model_facts(upstream->description), "n_ctx", 0)
               ?: entry->context ?: entry->model ? upstream->settings->lease.context : 0;
}
