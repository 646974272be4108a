#include "gateway/upstream/lease.h"

#include "client/lease/describe.h"
#include "client/lease/request.h"
#include "common/progress.h"
#include "common/text.h"
#include "gateway/upstream/saved-cache.h"

/* The answers */

static void report(const struct upstream *upstream, const struct lease_event *event) {
    const struct lease_options *options = &upstream->options;
    const cJSON *message = event->message;
    _cleanup_buffer_ struct buffer sentence = {0};

    int priority = lease_event_describe(&upstream->lease, event, &sentence);
    if (priority >= LOG_INFO && options->quiet)
        priority = LOG_DEBUG;
    else if (event->type == LEASE_EVENT_PROGRESS)
        progress_show(upstream->entry->name, json_get_u64(message, "done", 0),
                      json_get_u64(message, "total", 0));
    else if (event->type == LEASE_EVENT_PROGRESS_ENDED)
        progress_clear();
    else if (event->type == LEASE_EVENT_ENDED && options->client.json) {
        (void)json_print(stderr, message);
        return;
    }

    if (sentence.size > 0)
        upstream_log(upstream, priority, "%s", sentence.data);
}

static void note_obstacle(struct upstream_turn *turn, const cJSON *message) {
    int cause = wait_cause_from_string(json_get_string(message, "code", ""));

    turn->has_obstacle = true;
    turn->lacks_memory = cause == WAIT_NO_ROOM || cause == WAIT_HOST_RAM;
    TEXT_COPY(turn->behind, cause == WAIT_HELD ? json_get_string(message, "behind", "") : "");
}

/* Returns whether the model only yields. The broker's own max-time limits one lease, and a server
 * takes one after another. */
static bool note_drain(struct upstream *upstream, const cJSON *message) {
    int cause = drain_cause_from_string(json_get_string(message, "code", ""));
    bool yields = cause == DRAIN_MAX_TIME ? upstream->options.max_time_usec == 0
                                          : upstream->lease.drain < DRAIN_MAX_TIME;

    /* The guard has killed one engine, which is no reason to end the server. */
    if (cause == DRAIN_GUARD) {
        upstream_leave(upstream, LEAVE_FAILED);
        return false;
    }
    upstream_leave(upstream, yields ? LEAVE_YIELD : LEAVE_STOP);
    upstream->stop_asked |= !yields;
    return yields;
}

static void note_peaks(struct upstream *upstream, const cJSON *message) {
    uint64_t vram_bytes = json_get_u64(message, "peak", 0),
             gtt_bytes = json_get_u64(message, "gtt_peak", 0);
    uint64_t host_bytes = json_get_u64(message, "host_peak", 0);
    uint64_t bytes = MAX(MAX(vram_bytes, gtt_bytes), host_bytes);

    if (bytes > 0 && upstream->turn.ready_usec) {
        upstream->bytes = bytes;
        upstream->measured = true;
    }
}

/* A model that does not fit beside a job is refused for that job's requests alone. The others go on
 * waiting for the card. */
static void refuse_borrowers(struct upstream *upstream, const cJSON *message) {
    uint64_t inode = json_get_u64(message, "caller_socket", 0);
    const char *lender = json_get_string(message, "lender", NULL);

    (void)snprintf(upstream->failure, sizeof(upstream->failure),
                   "%s cannot run beside the job that asked for it: %s", upstream->entry->name,
                   upstream->lease.reason.message);
    LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link)
        if ((inode && waiter->socket_inode == inode) ||
            (lender && streq(waiter->lender ?: "", lender)))
            upstream_refuse_waiter(waiter);
}

static void note_refusal(struct upstream *upstream, const cJSON *message) {
    if (json_get(message, "caller_socket") || json_get(message, "lender")) {
        refuse_borrowers(upstream, message);
        upstream_leave(upstream, LEAVE_CHANGED);
    }
}

static void on_lease_event(const struct client_lease *lease, const struct lease_event *event,
                           void *userdata) {
    struct upstream *upstream = userdata;

    if (event->type == LEASE_EVENT_WAITING)
        note_obstacle(&upstream->turn, event->message);
    else if (event->type == LEASE_EVENT_BROKER_AWAY)
        upstream->turn.has_obstacle = true;
    else if (event->type == LEASE_EVENT_REFUSED)
        note_refusal(upstream, event->message);
    else if (event->type == LEASE_EVENT_ENDED)
        note_peaks(upstream, event->message);
    else if (event->type == LEASE_EVENT_WORKER_FAILED)
        upstream_leave(upstream, LEAVE_FAILED);

    if (event->type == LEASE_EVENT_DRAIN && note_drain(upstream, event->message))
        upstream_log(upstream, LOG_INFO, "yielding %s: %s", lease->id, lease->reason.message);
    else if (event->type != LEASE_EVENT_FAILED) /* that is logged once it is known to be final */
        report(upstream, event);
}

static void on_container_event(const struct container_event *event, void *userdata) {
    if (event->type == CONTAINER_EVENT_STILL_MISSING)
        upstream_log(userdata, LOG_WARNING,
                     "there is no container %s, so its memory is not counted", event->name);
}

/* The request */

static void choose_options(struct upstream *upstream) {
    const struct model_entry *entry = upstream->turn.entry;
    struct lease_options *options = &upstream->options;

    *options = upstream->settings->lease;
    options->pinned = false;
    options->wait_usec = USEC_INFINITY; /* the gateway times each request itself */
    options->priority = entry->priority ?: options->priority;
    options->host_bytes = entry->host_bytes ?: options->host_bytes;
    options->vram_bytes = entry->vram_bytes ?: options->vram_bytes;
    options->share = options->needs_bytes == 0;
    options->model = entry->model;
    options->device = entry->device ?: options->device;
    options->context = entry->context ?: options->context;
    options->parallel = entry->parallel ?: options->parallel;
    options->speculate = entry->speculate ?: options->speculate;
    if (upstream_has_command(upstream))
        options->model = options->device = options->alloc = NULL;
}

/* The broker learns an engine's size by `command` and `folder`. The folder is made to name the
 * section too, because sections may differ in nothing but their variables. */
static void complete_request(struct upstream *upstream) {
    const struct model_entry *entry = upstream->turn.entry;
    const char *gateway_name = upstream->options.name;
    cJSON *request = upstream->lease.request;

    if (!upstream->settings->is_only_model) {
        _cleanup_free_ char *name = text_format("%.50s/%.200s", gateway_name, entry->name);
        request_replace(request, "engine", cJSON_CreateString(name ?: gateway_name));
    }
    request_replace(request, "gateway", cJSON_CreateTrue());
    if (upstream_has_command(upstream)) {
        _cleanup_free_ char *section =
            text_format("%s[%s]", entry->model ?: entry->folder, entry->name);
        json_set_string(request, "folder", section);
    }
    if (upstream->turn.passive)
        client_lease_requeue(&upstream->lease);
}

static int prepare_command(struct upstream *upstream, struct error *error) {
    const char *container = command_container_name(&upstream->turn.entry->command);

    int r = engine_process_hold(&upstream->process, error);
    if (r < 0)
        return r;
    request_replace(upstream->lease.request, "pid",
                    cJSON_CreateNumber(upstream->process.keeper.pid));
    if (!container)
        return 0;

    if (containers_init(&upstream->containers, &upstream->lease,
                        &(struct option_strings){&container, 1}, on_container_event, upstream) < 0)
        return error_oom(error);
    containers_find(&upstream->containers);
    return 0;
}

int upstream_prepare_lease(struct upstream *upstream, struct error *error) {
    const struct upstream_turn *turn = &upstream->turn;

    upstream_close_lease(upstream);
    int r = client_lease_open(&upstream->lease, on_lease_event, upstream);
    if (r < 0)
        return error_set(error, r, "cannot prepare the lease: %m");

    choose_options(upstream);
    saved_cache_offer(upstream);
    client_lease_prepare(&upstream->lease, &upstream->options,
                         turn->fallback_command.items ?: turn->entry->command.items);
    if (upstream->lease.state == CLIENT_LEASE_OVER)
        return 0;
    complete_request(upstream);
    return upstream_has_command(upstream) ? prepare_command(upstream, error) : 0;
}

/* Returns the field that names the waiter's process, or NULL if it has been named or cannot be. */
static cJSON *take_caller(const struct upstream *upstream, struct upstream_waiter *waiter,
                          const char **ret_key) {
    if (waiter->offered_in == upstream->n_asks || !(waiter->lender || waiter->socket_inode))
        return NULL;

    waiter->offered_in = upstream->n_asks;
    *ret_key = waiter->lender ? "lender" : "caller_socket";
    return waiter->lender ? cJSON_CreateString(waiter->lender)
                          : cJSON_CreateNumber((double)waiter->socket_inode);
}

/* The first caller goes with the request itself, or the request might drain that caller's job. */
void upstream_submit_lease(struct upstream *upstream) {
    const char *key;

    upstream->n_asks++;
    LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link) {
        cJSON *caller = take_caller(upstream, waiter, &key);

        if (caller) {
            request_replace(upstream->lease.request, key, caller);
            break;
        }
    }
    if (!upstream->measured)
        upstream->bytes = MAX(json_get_u64(upstream->lease.request, "host_needs", 0),
                              json_get_u64(upstream->lease.request, "vram_needs", 0))
                              ?: upstream->turn.file.bytes;
    client_lease_submit(&upstream->lease);
}

void upstream_offer_callers(struct upstream *upstream) {
    const char *key;

    if (!upstream->turn.has_obstacle || upstream->lease.loading)
        return;
    LIST_FOREACH(struct upstream_waiter, waiter, &upstream->waiters, link) {
        cJSON *caller = take_caller(upstream, waiter, &key);

        if (caller && !client_lease_tell(&upstream->lease, MESSAGE_BORROW, key, caller)) {
            waiter->offered_in = 0;
            return;
        }
    }
}

void upstream_close_lease(struct upstream *upstream) {
    containers_done(&upstream->containers);
    upstream->containers = CONTAINERS_INIT;
    client_lease_done(&upstream->lease);
    upstream->lease = CLIENT_LEASE_INIT;
}
