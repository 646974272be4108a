#include "brokerd/leases/messages.h"

#include <stdarg.h>

#include "brokerd/clients/client.h"
#include "brokerd/core/explain.h"
#include "brokerd/leases/worker.h"
#include "common/text.h"
#include "probe/report.h"

static cJSON *lease_message(enum message_op op, const struct lease *lease) {
    cJSON *message = message_new(op);

    json_set_string(message, "lease", lease->id);
    return message;
}

void messages_send(struct tenant *tenant, cJSON *message) {
    if (tenant->client)
        client_send(tenant->client, message);
    else
        cJSON_Delete(message);
}

void messages_notice(struct tenant *tenant, const char *format, ...) {
    cJSON *message = message_new(MESSAGE_NOTICE);
    char text[REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    json_set_string(message, "text", text);
    messages_send(tenant, message);
}

void message_set_pools(cJSON *object, const struct gpu *gpu, const char *key,
                       const uint64_t bytes[static N_POOLS]) {
    char gtt_key[32];

    (void)snprintf(gtt_key, sizeof(gtt_key), "gtt_%s", key);
    json_set_u64(object, key, bytes[POOL_VRAM]);
    json_set_u64(object, gtt_key,
                 gpu->card.vendor == VENDOR_NVIDIA ? BYTES_UNKNOWN : bytes[POOL_GTT]);
}

static uint64_t known_peak(const struct lease *lease, uint64_t bytes) {
    return bytes > 0 || lease->sampled ? bytes : BYTES_UNKNOWN;
}

void message_set_memory(cJSON *object, const struct lease *lease) {
    const uint64_t residual[N_POOLS] = {lease_residual(lease, POOL_VRAM),
                                        lease_residual(lease, POOL_GTT)};
    const uint64_t peak[N_POOLS] = {known_peak(lease, lease->peak_bytes[POOL_VRAM]),
                                    known_peak(lease, lease->peak_bytes[POOL_GTT])};

    message_set_pools(object, lease->gpu, "residual", residual);
    message_set_pools(object, lease->gpu, "peak", peak);
    json_set_u64(object, "doubt", lease->doubt_bytes);
    json_set_u64(object, "host_peak", known_peak(lease, lease->host_peak_bytes));
}

void message_set_obstacle(cJSON *object, const struct tenant *tenant, size_t position) {
    const struct obstacle *obstacle = &tenant->lease.obstacle;
    char reason[REASON_SIZE];

    json_set_u64(object, "position", position);
    json_set_string(object, "reason", explain_wait(&tenant->broker->core, &tenant->lease, reason));
    json_set_string(object, "code", wait_cause_to_string(obstacle->cause));
    json_set_string(object, "card", obstacle->gpu ? obstacle->gpu->card.id : NULL);
    json_set_string(object, "behind", obstacle->lease ? obstacle->lease->id : NULL);
}

static cJSON *message_waiting(const struct tenant *tenant) {
    cJSON *message = lease_message(MESSAGE_WAITING, &tenant->lease);
    size_t position = 1;

    LIST_FOREACH(struct lease, waiter, &tenant->broker->core.queue, queue_link) {
        if (waiter == &tenant->lease)
            break;
        position++;
    }
    message_set_obstacle(message, tenant, position);
    return message;
}

void message_set_environment(cJSON *object, const struct lease *lease) {
    cJSON *env = json_set_object(object, "env");

    json_set_string(env, "BERTH_LEASE", lease->id);
    report_environment(env, &lease->gpu->card);
}

cJSON *message_granted(const struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    const struct card *card = &lease->gpu->card;
    cJSON *message = lease_message(MESSAGE_GRANTED, lease);
    char reason[REASON_SIZE];

    json_set_string(message, "card", card->id);
    json_set_string(message, "addr", card->address);
    json_set_string(message, "card_uuid", isempty(card->uuid) ? NULL : card->uuid);
    json_set_bool(message, "apu", card->apu);
    json_set_int(message, "oom_score_adj", tenant->broker->config->oom_score_adj);
    json_set_string(message, "parent", lease->parent ? lease->parent->id : NULL);
    json_set_string(message, "reason", explain_contest(&tenant->broker->core, lease, reason));
    if (lease->n_grants > 1)
        json_set_bool(message, "resume", true);

    message_set_environment(message, lease);
    if (tenant->worker)
        worker_describe(tenant->worker, json_set_object(message, "worker"));
    return message;
}

static void set_summary(cJSON *object, const struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    usec_t now = broker_now(tenant->broker);

    if (lease->state == LEASE_CLOSED)
        json_set_string(object, "outcome", outcome_to_string(lease->outcome));
    if (!lease->gpu)
        return;

    json_set_string(object, "card", lease->gpu->card.id);
    json_set_bool(object, "apu", lease->gpu->card.apu);
    message_set_memory(object, lease);
    json_set_seconds(object, "held_seconds", lease_held_usec(lease, now));
    json_set_seconds(object, "release_seconds", saturating_sub(now, lease->ended_usec));
}

static cJSON *message_ending(const struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    cJSON *message =
        lease_message(lease->state == LEASE_STUCK ? MESSAGE_STUCK : MESSAGE_FREED, lease);
    char reason[REASON_SIZE];

    set_summary(message, tenant);
    if (lease->state == LEASE_STUCK)
        json_set_string(message, "reason", explain_release(&tenant->broker->core, lease, reason));
    return message;
}

cJSON *message_history(const struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    cJSON *record = cJSON_CreateObject();

    json_set_string(record, "lease", lease->id);
    json_set_string(record, "engine", lease->request.engine);
    json_set_int(record, "uid", lease->request.uid);
    json_set_string(record, "user", tenant->user);
    json_set_string(record, "command", lease->request.command);
    json_set_string(record, "priority", priority_to_string(lease->request.priority));
    json_set_seconds(record, "waited_seconds", lease->waited_usec);
    set_summary(record, tenant);
    return record;
}

static cJSON *message_refused(const struct lease *lease) {
    cJSON *message = client_refusal(lease->refusal, lease->reason);

    json_set_string(message, "wait_reason", lease->last_wait_reason);
    return message;
}

static cJSON *message_drain(const struct lease *lease) {
    cJSON *message = lease_message(MESSAGE_DRAIN, lease);

    json_set_string(message, "reason", lease->reason);
    json_set_string(message, "code", drain_cause_to_string(lease->drain));
    return message;
}

static cJSON *message_lingering(const struct lease *lease) {
    cJSON *message = lease_message(MESSAGE_LINGERING, lease),
          *pids = json_set_array(message, "pids");

    for (size_t i = 0; i < lease->n_members; i++)
        if (!lease->members[i].exited_stamp && !lease->members[i].worker)
            json_set_int(pids, NULL, lease->members[i].id.pid);
    return message;
}

static bool is_ready(const struct tenant *tenant) {
    if (tenant->announced)
        return true;
    if (tenant->lease.request.vfio)
        return cards_have_let_go(tenant->broker, tenant->lease.gpu);
    return !tenant->worker || tenant->worker->phase == WORKER_READY;
}

static bool job_has_exited(const struct tenant *tenant) {
    const struct member *job = lease_find_member(&tenant->lease, tenant->kin.named);
    return tenant->kin.supervisor.pid && (!job || job->exited_stamp);
}

static void tell_running(struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    struct told *told = &tenant->told;
    bool parked = lease->state == LEASE_PARKED;

    if (!is_ready(tenant))
        return;

    const struct told before = *told;
    told->n_grants = lease->n_grants;
    told->parked = parked;
    told->warned = lease->warned;
    told->drain = lease->drain;

    if (before.n_grants != lease->n_grants && !parked) {
        tenant->announced = true;
        client_send_first(tenant->client, message_granted(tenant));
    }
    if (parked && !before.parked)
        messages_send(tenant, lease_message(MESSAGE_PARKED, lease));

    if (lease->warned && !before.warned) {
        usec_t limit_usec = core_time_limit(&tenant->broker->core, lease);
        messages_notice(tenant, "%s will be drained in %s, when its max-time is up", lease->id,
                        FORMAT_DURATION(saturating_sub(limit_usec, broker_now(tenant->broker))));
    }
    if (before.drain != lease->drain && lease->drain != DRAIN_NONE)
        messages_send(tenant, message_drain(lease));
    if (job_has_exited(tenant) && !told->lingering) {
        told->lingering = true;
        messages_send(tenant, message_lingering(lease));
    }
}

/* A request whose worker failed is refused only now, so that nothing of it is left by then. */
static void tell_ended(struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;
    const struct worker *worker = tenant->worker;
    struct told *told = &tenant->told;

    if (lease->state == LEASE_RELEASING) {
        if (told->lingering && !told->releasing) {
            told->releasing = true;
            messages_send(tenant, lease_message(MESSAGE_RELEASING, lease));
        }
        return;
    }
    if (lease->state == LEASE_STUCK) {
        if (told->stuck)
            return;
        told->stuck = true;
    }

    if (tenant->announced || tenant->client->releasing)
        messages_send(tenant, message_ending(tenant));
    else if (lease->outcome == OUTCOME_REFUSED)
        client_send(tenant->client, message_refused(lease));
    else if (worker && worker->failed)
        client_refuse(tenant->client, worker->refusal, "%s", worker->failure.message);
    else
        client_refuse(tenant->client, REFUSAL_CANCELLED, "%s ended before it could start",
                      lease->id);
}

static void tell_observer(struct tenant *tenant, struct client *observer) {
    const struct lease *lease = &tenant->lease;

    if (observer->releasing && lease->state >= LEASE_STUCK)
        client_send(observer, message_ending(tenant));
    else if (!observer->releasing && lease->state == LEASE_ACTIVE)
        client_send(observer, message_granted(tenant));
    else if (!observer->releasing && !lease_is_queued(lease))
        client_refuse(observer, REFUSAL_CANCELLED, "%s is ending instead", lease->id);
    else
        return;
    client_finish(observer);
}

void messages_catch_up(struct tenant *tenant) {
    const struct lease *lease = &tenant->lease;

    LIST_FOREACH(struct client, observer, &tenant->observers, observer_link)
        tell_observer(tenant, observer);
    if (!tenant->client)
        return;

    if (lease_is_running(lease))
        tell_running(tenant);
    else if (lease->state != LEASE_WAITING)
        tell_ended(tenant);

    if (lease_is_queued(lease) && lease->obstacle.cause > WAIT_CHECKING &&
        tenant->told.n_obstacles != lease->n_obstacles) {
        tenant->told.n_obstacles = lease->n_obstacles;
        messages_send(tenant, message_waiting(tenant));
    }
}
