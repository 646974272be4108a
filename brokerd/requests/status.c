#include "brokerd/requests/status.h"

#include "brokerd/core/budget.h"
#include "brokerd/core/explain.h"
#include "brokerd/core/forecast.h"
#include "brokerd/core/totals.h"
#include "brokerd/leases/messages.h"
#include "brokerd/leases/privacy.h"
#include "brokerd/requests/gateways.h"
#include "probe/report.h"

static void set_baselines(cJSON *row, const struct core_card *card,
                          const int64_t baseline[static N_POOLS]) {
    const uint64_t bytes[N_POOLS] = {baseline_to_bytes(baseline[POOL_VRAM]),
                                     baseline_to_bytes(baseline[POOL_GTT])};

    message_set_pools(row, card, "baseline", bytes);
}

static void add_card(cJSON *cards, const struct requests *requests, const struct core_card *card) {
    cJSON *row = report_card(cards, &card->info, card->reading_stamp ? &card->reading : NULL,
                             requests->core->now_usec);

    const uint64_t carried[N_POOLS] = {card_carried_bytes(card, POOL_VRAM),
                                       card_carried_bytes(card, POOL_GTT)};

    const struct card_totals totals = totals_on_card(requests->core, card);

    message_set_pools(row, card, "leased", totals.leased_bytes);
    message_set_pools(row, card, "residual", totals.residual_bytes);
    set_baselines(row, card, card->baseline);
    message_set_pools(row, card, "carried", carried);
    message_set_pools(row, card, "drift", card->drift_bytes);
    if (card->info.state != CARD_PASSTHROUGH && core_has_vfio_hold(requests->core, card))
        report_passthrough(row, &card->info, "detaching");
    if (card->avoid_managed)
        json_set_string(row, "alloc", "device");
    if (card->failing && !json_get(row, "probe_error")) {
        cJSON_DeleteItemFromObject(row, "probe_error");
        json_set_string(row, "probe_error", "the driver does not answer");
    }
}

static void add_stowaways(cJSON *squatters, const struct requests *requests,
                          const struct core_card *card) {
    for (size_t i = 0; i < card->n_stowaways; i++) {
        const struct stowaway *stowaway = &card->stowaways[i];
        cJSON *row = report_process(squatters, &card->info, &stowaway->process, &stowaway->usage);

        json_set_seconds(row, "age_seconds", requests->core->now_usec - stowaway->seen_usec);
    }
}

static cJSON *add_request(cJSON *rows, const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    const struct request *request = &lease->request;
    const struct membership *membership = &broker_lease->membership;
    cJSON *row = json_set_object(rows, NULL);

    json_set_string(row, "id", lease->id);
    json_set_string(row, "engine", request->name);
    json_set_string(row, "group", request->group);
    json_set_string(row, "priority", priority_to_string(request->priority));
    json_set_string(row, "state", lease_state_to_string(lease->state));
    json_set_int(row, "uid", request->uid);
    json_set_string(row, "user", broker_lease->user->name);
    json_set_string(row, "command", request->command);
    json_set_string(row, "parent", lease->parent ? lease->parent->id : NULL);
    json_set_bool(row, "pinned", request->pinned);
    json_set_u64(row, "needs", request->needs_bytes);
    message_set_budget(row, request);

    struct process_id named = lease->job.pid ? lease->job : membership->owner;
    json_set_int(row, "pid", named.pid);
    json_set_u64(row, "pid_start", named.start_ticks);
    if (membership->owner.pid)
        json_set_int(row, "owner", membership->owner.pid);
    return row;
}

static void add_waiter(cJSON *waiting, const struct broker_lease *broker_lease, size_t position,
                       struct forecast *forecast) {
    const struct lease *lease = &broker_lease->core;
    cJSON *row = add_request(waiting, broker_lease);

    message_set_obstacle(row, broker_lease, position,
                         forecast_next(broker_lease->leases->core, forecast, lease));
    json_set_seconds(row, "age_seconds",
                     saturating_sub(broker_lease->leases->core->now_usec, lease->queued_usec));
}

static void add_memory(cJSON *row, const struct lease *lease) {
    const uint64_t used[N_POOLS] = {lease_held_bytes(lease, POOL_VRAM),
                                    lease_held_bytes(lease, POOL_GTT)};

    message_set_pools(row, lease->card, "used", used);
    json_set_u64(row, "host_used", lease_host_bytes(lease));
    json_set_u64(row, "vram_charged", budget_used(lease).vram_bytes);
    json_set_u64(row, "host_charged", budget_used(lease).host_bytes);
    json_set_bool(row, "over_budget", lease->over_budget);
    set_baselines(row, lease->card, lease->saved_baseline);
    message_set_memory(row, lease);
}

static void add_contest(cJSON *row, const struct core_card *card) {
    uint64_t bytes[N_POOLS] = {0};

    for (size_t i = 0; i < card->n_stowaways; i++)
        for (int pool = 0; pool < N_POOLS; pool++)
            bytes[pool] += card->stowaways[i].usage.private_bytes[pool];
    message_set_pools(row, card, "contested", bytes);
}

static void add_processes(cJSON *row, const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    const struct membership *membership = &broker_lease->membership;

    cJSON *gpu_pids = json_set_array(row, "gpu_pids");
    for (size_t i = 0; i < lease->n_members; i++)
        if (lease->members[i].holds)
            json_set_int(gpu_pids, NULL, lease->members[i].id.pid);

    cJSON *containers = json_set_array(row, "containers");
    for (size_t i = 0; i < membership->n_containers; i++)
        json_set_string(containers, NULL, membership->containers[i]);

    json_set_string(row, "tracking",
                    membership->cgroup           ? "cgroup"
                    : membership->supervisor.pid ? "subreaper"
                                                 : "ancestry");
    if (broker_lease->worker && broker_lease->worker->id.pid)
        json_set_int(row, "worker_pid", broker_lease->worker->id.pid);
}

static void add_lease(cJSON *leases, const struct broker_lease *broker_lease) {
    const struct core *core = broker_lease->leases->core;
    const struct lease *lease = &broker_lease->core;
    cJSON *row = add_request(leases, broker_lease);
    char reason[REASON_SIZE];

    json_set_string(row, "card", lease->card->info.id);
    json_set_bool(row, "idle", lease->idle);
    json_set_bool(row, "overdue", lease->overdue);
    if (lease->contested)
        add_contest(row, lease->card);
    add_memory(row, lease);
    add_processes(row, broker_lease);

    json_set_seconds(row, "age_seconds", lease_held_usec(lease, core->now_usec));
    json_set_seconds(row, "waited_seconds", lease->waited_usec);
    usec_t expiry_usec = MIN(saturating_add(lease->granted_usec, lease->request.ttl_usec),
                             core_time_limit(core, lease));
    if (expiry_usec != USEC_INFINITY && lease_is_running(lease))
        json_set_seconds(row, "expires_seconds", saturating_sub(expiry_usec, core->now_usec));

    json_set_string(row, "reason",
                    lease_is_ending(lease)       ? explain_release(core, lease, reason)
                    : lease->drain != DRAIN_NONE ? lease->reason
                                                 : explain_contest(core, lease, reason));
}

static void add_counters(cJSON *counters, const struct requests *requests) {
    const struct core_counters *core = &requests->core->counters;
    uint64_t refused = 0;

    json_set_string(counters, "since", FORMAT_TIMESTAMP(requests->started_realtime_usec));
    json_set_u64(counters, "grants", core->grants);
    json_set_u64(counters, "drains", core->drains);
    json_set_u64(counters, "over_budget", core->over_budget);
    json_set_u64(counters, "guard_kills", core->guard_kills);
    json_set_u64(counters, "stuck_caught", core->stuck);
    json_set_u64(counters, "squatters_caught", core->stowaways);
    json_set_u64(counters, "contested_grants", core->contested_grants);
    json_set_u64(counters, "dropped_consumers", requests->connections->n_dropped);

    cJSON *refusals = json_set_object(counters, "refusals");
    for (int refusal = 0; refusal < N_REFUSALS; refusal++) {
        uint64_t count =
            requests->connections->n_refusals[refusal] + requests->leases->n_refusals[refusal];

        json_set_u64(refusals, refusal_to_string(refusal), count);
        refused += count;
    }
    json_set_u64(counters, "refused", refused);
}

/* The Go broker's dashboards show the host only if it is `supported`. They look at the top of the
 * status for a card that cannot be read, and for a passthrough that leaves no card to serve. */
static void add_go_summary(cJSON *status, const struct requests *requests) {
    const struct host_reading *host = &requests->core->host;
    const struct card_list *list = &requests->cards->list;
    const cJSON *card, *failure = NULL, *passthrough = NULL;
    bool known = host->total_bytes != BYTES_UNKNOWN && host->headroom_bytes != BYTES_UNKNOWN;
    bool any_on_host = false;

    json_set_bool(json_get(status, "host"), "supported", known);
    json_set_u64(json_get(status, "host"), "ram_used",
                 known ? saturating_sub(host->total_bytes, host->headroom_bytes) : BYTES_UNKNOWN);

    cJSON_ArrayForEach(card, json_get(status, "gpus"))
        if (json_get_bool(card, "scheduled")) {
            failure = failure ?: json_get(card, "probe_error");
            passthrough = passthrough ?: json_get(card, "passthrough");
            any_on_host |= !json_get(card, "passthrough");
        }

    json_set_string(status, "probe_error",
                    list->n_cards == 0 && *list->warning.message ? list->warning.message
                                                                 : cJSON_GetStringValue(failure));
    if (passthrough && !any_on_host)
        json_set(status, "passthrough", cJSON_Duplicate(passthrough, true));
}

cJSON *status_build(const struct requests *requests, uid_t reader) {
    const struct core *core = requests->core;
    cJSON *status = cJSON_CreateObject();
    size_t position = 0;
    struct forecast forecast = {0};

    report_host(status, &requests->cards->probe, &core->host);
    json_set_u64(json_get(status, "host"), "ram_floor", requests->config->policy.headroom_bytes);
    if (core->policy->guard != GUARD_OFF)
        json_set_u64(json_get(status, "host"), "ram_guard", core->policy->guard_bytes);
    json_set_u64(status, "doubt_max", requests->config->policy.doubt_max_bytes);
    json_set_u64(status, "last_event", requests->events->last);
    json_set_string(status, "state_error", store_error(requests->store));

    cJSON *cards = json_set_array(status, "gpus"), *leases = json_set_array(status, "leases"),
          *waiting = json_set_array(status, "waiting"),
          *squatters = json_set_array(status, "squatters");
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (!card->removed) {
            add_card(cards, requests, card);
            add_stowaways(squatters, requests, card);
        }
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        add_lease(leases, broker_lease_of(lease));
    LIST_FOREACH(struct lease, lease, &core->queue, queue_link)
        add_waiter(waiting, broker_lease_of(lease), ++position, &forecast);

    gateways_describe(requests, json_set_array(status, "engines"));
    /* Dashboards written for the Go broker expect this. */
    json_set_array(status, "unprotected");

    cJSON *row;
    cJSON_ArrayForEach(row, leases)
        privacy_apply(row, reader);
    cJSON_ArrayForEach(row, waiting)
        privacy_apply(row, reader);

    cJSON *worker = json_set_object(status, "worker");
    json_set_string(worker, "alloc", requests->config->alloc);
    json_set_string(worker, "device", requests->config->device);

    add_go_summary(status, requests);
    add_counters(json_set_object(status, "counters"), requests);
    return status;
}
