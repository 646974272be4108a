#include "brokerd/leases/messages.h"

#include "brokerd/core/budget.h"
#include "brokerd/core/companions.h"
#include "brokerd/core/explain.h"
#include "brokerd/core/forecast.h"
#include "common/text.h"
#include "probe/report.h"

static cJSON *lease_message(enum message_op op, const struct lease *lease) {
    cJSON *message = message_new(op);

    json_set_string(message, "lease", lease->id);
    return message;
}

void message_set_pools(cJSON *object, const struct core_card *card, const char *key,
                       const uint64_t bytes[static N_POOLS]) {
    char gtt_key[32];

    (void)snprintf(gtt_key, sizeof(gtt_key), "gtt_%s", key);
    json_set_u64(object, key, bytes[POOL_VRAM]);
    json_set_u64(object, gtt_key,
                 card->info.vendor == VENDOR_NVIDIA ? BYTES_UNKNOWN : bytes[POOL_GTT]);
}

static uint64_t known_peak(const struct lease *lease, uint64_t bytes) {
    return bytes > 0 || lease->sampled ? bytes : BYTES_UNKNOWN;
}

void message_set_memory(cJSON *object, const struct lease *lease) {
    const uint64_t residual[N_POOLS] = {lease_residual(lease, POOL_VRAM),
                                        lease_residual(lease, POOL_GTT)};
    const uint64_t peak[N_POOLS] = {known_peak(lease, lease->peak_bytes[POOL_VRAM]),
                                    known_peak(lease, lease->peak_bytes[POOL_GTT])};

    message_set_pools(object, lease->card, "residual", residual);
    message_set_pools(object, lease->card, "peak", peak);
    json_set_u64(object, "doubt", lease->doubt_bytes);
    json_set_u64(object, "host_peak", known_peak(lease, lease->host_peak_bytes));
}

void message_set_budget(cJSON *object, const struct request *request) {
    json_set_bool(object, "share", request->share);
    json_set_u64(object, "vram_needs", request->needs_bytes);
    json_set_u64(object, "host_needs", request->host_needs_bytes);
    json_set_string(object, "budget", budget_source(request));
}

void message_set_obstacle(cJSON *object, const struct broker_lease *broker_lease, size_t position,
                          usec_t start_usec) {
    const struct obstacle *obstacle = &broker_lease->core.obstacle;
    char reason[REASON_SIZE];

    json_set_u64(object, "position", position);
    if (start_usec != USEC_INFINITY)
        json_set_seconds(object, "estimate_start_s", start_usec);
    json_set_string(object, "reason",
                    explain_wait(broker_lease->leases->core, &broker_lease->core, reason));
    json_set_string(object, "code", wait_cause_to_string(obstacle->cause));
    json_set_string(object, "card", obstacle->card ? obstacle->card->info.id : NULL);
    json_set_string(object, "behind", isempty(obstacle->id) ? NULL : obstacle->id);
}

static cJSON *message_waiting(const struct broker_lease *broker_lease) {
    cJSON *message = lease_message(MESSAGE_WAITING, &broker_lease->core);

    message_set_obstacle(message, broker_lease, broker_lease->core.position,
                         forecast_one(broker_lease->leases->core, &broker_lease->core));
    return message;
}

/* The cards of a lease and its companions, in the order in which its client listed them. */
static size_t list_cards(const struct broker_lease *broker_lease,
                         const struct card *ret[static COMPANIONS_MAX]) {
    size_t n_cards = 0;

    for (unsigned place = 0; place < COMPANIONS_MAX; place++)
        for (const struct lease *lease = &broker_lease->core; lease && n_cards < COMPANIONS_MAX;
             lease = companions_next(broker_lease->leases->core, lease))
            if (lease->card && lease->request.listed_at == place)
                ret[n_cards++] = &lease->card->info;
    return n_cards;
}

cJSON *message_granted(const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    const struct card *cards[COMPANIONS_MAX];
    cJSON *message = lease_message(MESSAGE_GRANTED, lease);
    char reason[REASON_SIZE];

    report_granted_cards(message, lease->id, cards, list_cards(broker_lease, cards));
    json_set_bool(message, "apu", lease->card->info.apu);
    if (lease->request.share)
        message_set_budget(message, &lease->request);
    json_set_int(message, "oom_score_adj", broker_lease->leases->config->oom_score_adj);
    json_set_string(message, "parent", lease->parent ? lease->parent->id : NULL);
    json_set_string(message, "reason", explain_contest(broker_lease->leases->core, lease, reason));
    if (lease->n_grants > 1)
        json_set_bool(message, "resume", true);

    if (broker_lease->worker)
        worker_describe(broker_lease->worker, json_set_object(message, "worker"));
    return message;
}

static void set_summary(cJSON *object, const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    usec_t now = broker_lease->leases->core->now_usec;

    if (lease->state == LEASE_CLOSED)
        json_set_string(object, "outcome", outcome_to_string(lease->outcome));
    if (!lease->card)
        return;

    json_set_string(object, "card", lease->card->info.id);
    json_set_bool(object, "apu", lease->card->info.apu);
    message_set_memory(object, lease);
    json_set_seconds(object, "held_seconds", lease_held_usec(lease, now));
    json_set_seconds(object, "release_seconds", saturating_sub(now, lease->ended_usec));
}

/* `told` is whether the reader has had the lease's drain, with its reason. */
static cJSON *message_ending(const struct broker_lease *broker_lease, bool told) {
    const struct lease *lease = &broker_lease->core;
    cJSON *message =
        lease_message(lease->state == LEASE_STUCK ? MESSAGE_STUCK : MESSAGE_FREED, lease);
    char reason[REASON_SIZE];

    set_summary(message, broker_lease);
    if (lease->drain == DRAIN_GUARD && !told)
        json_set_string(message, "killed", lease->reason);
    if (lease->state == LEASE_STUCK)
        json_set_string(message, "reason",
                        explain_release(broker_lease->leases->core, lease, reason));
    return message;
}

/* NULL if it ended by itself. */
static const char *ended_by(const struct lease *lease) {
    if (!lease->card)
        return lease->refusal == REFUSAL_TIMEOUT ? "timeout" : "cancel";
    if (lease->drain != DRAIN_NONE)
        return drain_cause_to_string(lease->drain);
    return lease->ttl_ran_out ? "ttl" : NULL;
}

cJSON *message_history(const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    cJSON *record = cJSON_CreateObject();

    json_set_string(record, "lease", lease->id);
    json_set_string(record, "engine", lease->request.name);
    json_set_int(record, "uid", lease->request.uid);
    json_set_string(record, "user", broker_lease->user->name);
    json_set_string(record, "command", lease->request.command);
    json_set_string(record, "priority", priority_to_string(lease->request.priority));
    json_set_seconds(record, "waited_seconds",
                     lease->card ? lease->waited_usec
                                 : saturating_sub(lease->closed_usec, lease->queued_usec));
    if (lease->request.profile)
        json_set_u64(record, "profile", lease->request.profile);
    if (lease->request.share)
        message_set_budget(record, &lease->request);
    json_set_string(record, "parent", lease->parent ? lease->parent->id : NULL);
    json_set_string(record, "ended_by", ended_by(lease));
    json_set_string(record, "reason",
                    !lease->card || lease->drain != DRAIN_NONE ? lease->reason : NULL);
    if (lease->exit_status >= 0)
        json_set_int(record, "exit_status", lease->exit_status);
    set_summary(record, broker_lease);
    return record;
}

static cJSON *message_refused(const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    cJSON *message = refusal_message(lease->refusal, lease->reason);

    json_set_string(message, "wait_reason", lease->last_wait_reason);
    /* A model that does not fit beside one caller's job may still serve the other callers. */
    if (lease->refusal == REFUSAL_TOO_LARGE && lease->parent && broker_lease->caller_socket)
        json_set_u64(message, "caller_socket", broker_lease->caller_socket);
    if (lease->refusal == REFUSAL_TOO_LARGE && lease->parent && broker_lease->lender_named)
        json_set_string(message, "lender", lease->parent->id);
    return message;
}

static cJSON *message_drain(const struct core *core, const struct lease *lease) {
    cJSON *message = lease_message(MESSAGE_DRAIN, lease);

    json_set_string(message, "reason", lease->reason);
    json_set_string(message, "code", drain_cause_to_string(core_drain_code(core, lease)));
    if (lease->stepped_in)
        json_set_bool(message, "enforced", true);
    return message;
}

static cJSON *message_warning(const struct core *core, const struct lease *lease) {
    cJSON *message = message_new(MESSAGE_NOTICE);
    usec_t left_usec = saturating_sub(core_time_limit(core, lease), core->now_usec);
    char text[REASON_SIZE];

    (void)snprintf(text, sizeof(text), "%s will be drained in %s, when its max-time is up",
                   lease->id, FORMAT_DURATION(left_usec));
    json_set_string(message, "text", text);
    return message;
}

static cJSON *message_over_budget(const struct core *core, const struct lease *lease) {
    cJSON *message = message_new(MESSAGE_NOTICE);
    char figures[REASON_SIZE];
    _cleanup_free_ char *text =
        text_format("%s %s", lease->id, budget_explain(core, lease, figures));

    json_set_string(message, "text", text);
    return message;
}

static cJSON *message_lingering(const struct lease *lease) {
    cJSON *message = lease_message(MESSAGE_LINGERING, lease),
          *pids = json_set_array(message, "pids");

    cJSON *names = json_set_array(message, "names");
    for (size_t i = 0; i < lease->n_members; i++)
        if (!lease->members[i].exited_stamp && !lease->members[i].worker) {
            json_set_int(pids, NULL, lease->members[i].id.pid);
            json_set_string(names, NULL, lease->members[i].name);
        }
    return message;
}

bool messages_grant_is_ready(const struct broker_lease *broker_lease) {
    if (broker_lease->core.grant_sent)
        return true;
    if (broker_lease->core.request.is_followed)
        return broker_lease->core.has_all_cards;
    if (broker_lease->core.request.vfio)
        return cards_have_let_go(broker_lease->leases->cards, broker_lease->core.card);
    return !broker_lease->worker || broker_lease->worker->phase == WORKER_READY;
}

/* With no member known to be alive, the lease is about to end unless a scan finds one. */
static bool is_lingering(const struct lease *lease) {
    return lease_job_has_exited(lease) &&
           (lease_find_live_member(lease) || lease_is_durable(lease));
}

/* A client that was suspended must learn that its grant is no longer good before it starts a job.
 */
static bool ended_under_client(const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;

    return lease->request.states_deadline && lease->grant_sent &&
           !broker_lease->client_awaits_end && !lease_job_has_exited(lease);
}

static void tell_running(struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    struct sent *sent = &broker_lease->sent;
    bool parked = lease->state == LEASE_PARKED;

    if (!messages_grant_is_ready(broker_lease))
        return;

    const struct sent before = *sent;
    sent->n_grants = lease->n_grants;
    sent->parked = parked;
    sent->warned = lease->warned;
    sent->drain = lease->drain;
    sent->enforced = lease->stepped_in;

    if (before.n_grants != lease->n_grants && !parked) {
        core_grant_sent(broker_lease->leases->core, &broker_lease->core);
        connection_send_first(broker_lease->connection, message_granted(broker_lease));
    }
    if (parked && !before.parked)
        connection_send(broker_lease->connection, lease_message(MESSAGE_PARKED, lease));

    if (lease->warned && !before.warned) {
        connection_send(broker_lease->connection,
                        message_warning(broker_lease->leases->core, lease));
    }
    if (lease->over_budget && !sent->over_budget) {
        sent->over_budget = true;
        connection_send(broker_lease->connection,
                        message_over_budget(broker_lease->leases->core, lease));
    }
    if ((before.drain != lease->drain || before.enforced != lease->stepped_in) &&
        lease->drain != DRAIN_NONE)
        connection_send(broker_lease->connection, message_drain(broker_lease->leases->core, lease));
    if (is_lingering(lease) && !sent->lingering) {
        sent->lingering = true;
        connection_send(broker_lease->connection, message_lingering(lease));
    }
}

/* A request whose worker failed is refused only now, so that nothing of it is left by then. */
static void tell_ended(struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    const struct worker *worker = broker_lease->worker;
    struct sent *sent = &broker_lease->sent;

    if (lease->state == LEASE_RELEASING) {
        if ((sent->lingering || ended_under_client(broker_lease)) && !sent->releasing) {
            sent->releasing = true;
            connection_send(broker_lease->connection, lease_message(MESSAGE_RELEASING, lease));
        }
        return;
    }
    if (lease->state == LEASE_STUCK) {
        if (sent->stuck)
            return;
        sent->stuck = true;
    }

    if (broker_lease->core.grant_sent || broker_lease->client_awaits_end)
        connection_send(broker_lease->connection,
                        message_ending(broker_lease, sent->drain == lease->drain));
    else if (lease->outcome == OUTCOME_REFUSED)
        connection_send(broker_lease->connection, message_refused(broker_lease));
    else if (worker && worker->failed)
        connection_refuse(broker_lease->connection, worker->refusal, "%s", worker->failure.message);
    else
        connection_refuse(broker_lease->connection, REFUSAL_CANCELLED,
                          "%s ended before it could start", lease->id);
}

static void tell_observer(const struct broker_lease *broker_lease,
                          const struct observer *observer) {
    const struct lease *lease = &broker_lease->core;

    if (observer->awaits_end) {
        if (lease->state == LEASE_STUCK || lease->state == LEASE_CLOSED)
            connection_answer(observer->connection, message_ending(broker_lease, false));
    } else if (lease->state == LEASE_ACTIVE)
        connection_answer(observer->connection, message_granted(broker_lease));
    else if (!lease_is_queued(lease))
        connection_refuse(observer->connection, REFUSAL_CANCELLED, "%s is ending instead",
                          lease->id);
}

void messages_catch_up(struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;

    LIST_FOREACH(struct observer, observer, &broker_lease->observers, link)
        tell_observer(broker_lease, observer);
    if (!broker_lease->connection)
        return;

    if (lease_is_running(lease))
        tell_running(broker_lease);
    else if (lease->state != LEASE_WAITING)
        tell_ended(broker_lease);

    if (lease_is_queued(lease) && lease->obstacle.cause > WAIT_CHECKING &&
        broker_lease->sent.n_obstacles != lease->n_obstacles) {
        broker_lease->sent.n_obstacles = lease->n_obstacles;
        connection_send(broker_lease->connection, message_waiting(broker_lease));
    }
}
