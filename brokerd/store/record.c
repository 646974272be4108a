#include "brokerd/store/record.h"

#include <math.h>

#include "common/array.h"
#include "common/text.h"

#define MEMBERS_ALWAYS_SAVED 256
#define PRIOR_CHILDREN_KEY "strangers" /* as format 1 spells it */

/* One table serves both directions. A member that has its initial value is left out. */
enum kind {
    KIND_BOOL,
    KIND_UNSIGNED,
    KIND_U64,
    KIND_I64, /* INT64_MAX is null */
    KIND_CHARS,
    KIND_STRING,
    KIND_PROCESS,
};

struct field {
    const char *key; /* NULL ends the table */
    enum kind kind;
    size_t offset, size;
};

#define FIELD(type, key, kind, member) \
    {key, KIND_##kind, offsetof(type, member), sizeof(((type *)NULL)->member)}
#define LEASE(...) FIELD(struct broker_lease, __VA_ARGS__)
#define WORKER(...) FIELD(struct worker, __VA_ARGS__)
#define MEMBER(...) FIELD(struct member, __VA_ARGS__)
#define BYSTANDER(...) FIELD(struct client_figures, __VA_ARGS__)
#define CARD(...) FIELD(struct core_card, __VA_ARGS__)
#define DEPARTURE(...) FIELD(struct departure, __VA_ARGS__)

static const struct field lease_fields[] = {
    LEASE("number", U64, core.number),
    LEASE("engine", STRING, core.request.name),
    LEASE("group", STRING, core.request.group),
    LEASE("command", STRING, core.request.command),
    LEASE("uid", UNSIGNED, core.request.uid),
    LEASE("wants", CHARS, core.request.address),
    LEASE("needs", U64, core.request.needs_bytes),
    LEASE("host_needs", U64, core.request.host_needs_bytes),
    LEASE("share", BOOL, core.request.share),
    LEASE("estimated", BOOL, core.request.estimated),
    LEASE("vram_learned", BOOL, core.request.vram_learned),
    LEASE("host_learned", BOOL, core.request.host_learned),
    LEASE("profile", U64, core.request.profile),
    LEASE("from_gateway", BOOL, core.request.from_gateway),
    LEASE("gateway", PROCESS, core.request.gateway),
    LEASE("caller_socket", U64, caller_socket),
    LEASE("lender_named", BOOL, lender_named),
    LEASE("min_turn", U64, core.request.min_turn_usec),
    LEASE("wait", U64, core.request.wait_usec),
    LEASE("max_time", U64, core.request.max_time_usec),
    LEASE("ttl", U64, core.request.ttl_usec),
    LEASE("park_ttl", U64, core.request.park_ttl_usec),
    LEASE("pinned", BOOL, core.request.pinned),
    LEASE("passive", BOOL, core.request.passive),
    LEASE("requeues", BOOL, core.request.requeues),
    LEASE("has_work", BOOL, core.request.has_work),
    LEASE("patience", U64, core.request.patience_usec),
    LEASE("vfio", BOOL, core.request.vfio),
    LEASE("follows", BOOL, core.request.follows),
    LEASE("followed", BOOL, core.request.is_followed),
    LEASE("listed_at", UNSIGNED, core.request.listed_at),

    LEASE("queued_at", U64, core.queued_usec),
    LEASE("granted_at", U64, core.granted_usec),
    LEASE("turn_at", U64, core.turn_began_usec),
    LEASE("parked_at", U64, core.park_usec),
    LEASE("ended_at", U64, core.ended_usec),
    LEASE("waited", U64, core.waited_usec),
    LEASE("grants", UNSIGNED, core.n_grants),
    LEASE("announced", BOOL, core.grant_sent),
    LEASE("contested", BOOL, core.contested),
    LEASE("went_ahead", BOOL, core.went_ahead),
    LEASE("ttl_ran_out", BOOL, core.ttl_ran_out),
    LEASE("from_wrapper", BOOL, core.request.from_wrapper),
    LEASE("interactive", BOOL, core.request.owner_is_interactive),
    LEASE("no_borrow", BOOL, core.request.no_borrow),
    LEASE("states_deadline", BOOL, core.request.states_deadline),
    LEASE("grace", U64, core.request.grace_usec),
    LEASE("drain_max", U64, core.request.drain_max_usec),
    LEASE("stop_signal", UNSIGNED, core.request.stop_signal),
    LEASE("signalled_at", U64, core.stop_signal_usec),
    LEASE("stepped_in", BOOL, core.stepped_in),
    LEASE("killed", BOOL, core.killed),
    LEASE("kill_at", U64, core.kill_usec),
    LEASE("kill_uid", UNSIGNED, core.kill_uid),
    LEASE("keeps_context", BOOL, core.keeps_context),
    LEASE("drained_at", U64, core.drain_usec),
    LEASE("warned", BOOL, core.warned),
    LEASE("placeholder", BOOL, core.placeholder),
    LEASE("reason", CHARS, core.reason),

    LEASE("baseline", I64, core.saved_baseline[POOL_VRAM]),
    LEASE("gtt_baseline", I64, core.saved_baseline[POOL_GTT]),
    LEASE("doubted_fall", U64, core.doubted_fall_bytes[POOL_VRAM]),
    LEASE("gtt_doubted_fall", U64, core.doubted_fall_bytes[POOL_GTT]),
    LEASE("screen", BOOL, core.saw_screen),
    LEASE("hidden_compositor", BOOL, core.saw_hidden_compositor),
    LEASE("measured", BOOL, core.measured),
    LEASE("excess", U64, core.excess_bytes[POOL_VRAM]),
    LEASE("gtt_excess", U64, core.excess_bytes[POOL_GTT]),
    LEASE("sampled", BOOL, core.sampled),
    LEASE("over_budget", BOOL, core.over_budget),
    LEASE("spills", BOOL, core.spills),
    LEASE("peak", U64, core.peak_bytes[POOL_VRAM]),
    LEASE("gtt_peak", U64, core.peak_bytes[POOL_GTT]),
    LEASE("host_peak", U64, core.host_peak_bytes),

    LEASE("peer", PROCESS, peer),
    LEASE("named", PROCESS, core.job),
    LEASE("supervisor", PROCESS, membership.supervisor),
    LEASE("owner", PROCESS, membership.owner),
    LEASE("since_ticks", U64, membership.since_ticks),
    LEASE("cgroup", STRING, membership.cgroup),
    {0},
};

static const struct field worker_fields[] = {
    WORKER("model", STRING, model),
    WORKER("context", U64, context),
    WORKER("parallel", U64, parallel),
    WORKER("cache_file", U64, cache_file_bytes),
    WORKER("speculate", CHARS, speculate),
    WORKER("kv_cache", CHARS, kv_cache),
    WORKER("alloc", CHARS, alloc),
    WORKER("device", CHARS, device),
    WORKER("key", CHARS, key),
    WORKER("url", CHARS, url),
    WORKER("device_used", STRING, device_used),
    WORKER("process", PROCESS, id),
    WORKER("managed", BOOL, managed),
    WORKER("retried", BOOL, retried),
    {0},
};

static const struct field member_fields[] = {
    MEMBER("process", PROCESS, id),
    MEMBER("name", CHARS, name),
    MEMBER("has_held", BOOL, has_held),
    {0},
};

static const struct field departure_fields[] = {
    DEPARTURE("seen_at", U64, seen_usec),
    DEPARTURE("lease", U64, lease_number),
    DEPARTURE("bytes", U64, bytes[POOL_VRAM]),
    DEPARTURE("gtt_bytes", U64, bytes[POOL_GTT]),
    DEPARTURE("baseline", I64, baseline_before[POOL_VRAM]),
    DEPARTURE("gtt_baseline", I64, baseline_before[POOL_GTT]),
    {0},
};

static const struct field bystander_fields[] = {
    BYSTANDER("id", U64, id),
    BYSTANDER("resident", U64, memory.resident_bytes[POOL_VRAM]),
    BYSTANDER("gtt_resident", U64, memory.resident_bytes[POOL_GTT]),
    BYSTANDER("shared", U64, memory.shared_bytes[POOL_VRAM]),
    BYSTANDER("gtt_shared", U64, memory.shared_bytes[POOL_GTT]),
    BYSTANDER("displaced", I64, memory.displaced_bytes[POOL_VRAM]),
    BYSTANDER("gtt_displaced", I64, memory.displaced_bytes[POOL_GTT]),
    BYSTANDER("shared_unknown", BOOL, memory.shared_unknown),
    {0},
};

static const struct field estimate_fields[] = {
    FIELD(struct card_estimate, "needs", U64, needs_bytes),
    FIELD(struct card_estimate, "host_needs", U64, host_needs_bytes),
    FIELD(struct card_estimate, "vram", U64, pool_bytes[POOL_VRAM]),
    FIELD(struct card_estimate, "gtt", U64, pool_bytes[POOL_GTT]),
    FIELD(struct card_estimate, "process", U64, process_bytes),
    {0},
};

static const struct field context_fields[] = {
    FIELD(struct idle_context, "process", PROCESS, process),
    FIELD(struct idle_context, "bytes", U64, bytes),
    {0},
};

static const struct field card_fields[] = {
    CARD("carried", U64, carried[POOL_VRAM].sum_bytes),
    CARD("carried_origin", I64, carried[POOL_VRAM].origin),
    CARD("gtt_carried", U64, carried[POOL_GTT].sum_bytes),
    CARD("gtt_carried_origin", I64, carried[POOL_GTT].origin),
    {0},
};

static void write_process(cJSON *container, const char *key, struct process_id id) {
    cJSON *object = json_set_object(container, key);

    json_set_int(object, "pid", id.pid);
    json_set_u64(object, "start", id.start_ticks);
}

static struct process_id read_process(const cJSON *object) {
    return (struct process_id){(pid_t)json_get_u64(object, "pid", 0),
                               json_get_u64(object, "start", 0)};
}

static void write_field(cJSON *object, const struct field *field, const void *member) {
    switch (field->kind) {
    case KIND_BOOL:
        json_set_bool(object, field->key, *(const bool *)member);
        break;
    case KIND_UNSIGNED:
        json_set_u64(object, field->key, *(const unsigned *)member);
        break;
    case KIND_U64:
        json_set_u64(object, field->key, *(const uint64_t *)member);
        break;
    case KIND_I64:
        if (*(const int64_t *)member == INT64_MAX)
            json_set(object, field->key, cJSON_CreateNull());
        else
            json_set_int(object, field->key, *(const int64_t *)member);
        break;
    case KIND_CHARS:
        json_set_string(object, field->key, member);
        break;
    case KIND_STRING:
        json_set_string(object, field->key, *(char *const *)member);
        break;
    case KIND_PROCESS:
        write_process(object, field->key, *(const struct process_id *)member);
        break;
    }
}

static void write_fields(cJSON *object, const struct field *fields, const void *source,
                         const void *initial) {
    for (const struct field *field = fields; field->key; field++) {
        const char *member = (const char *)source + field->offset;

        if (memcmp(member, (const char *)initial + field->offset, field->size) != 0)
            write_field(object, field, member);
    }
}

static int read_field(const cJSON *object, const struct field *field, void *member) {
    const char *key = field->key;

    switch (field->kind) {
    case KIND_BOOL:
        *(bool *)member = json_get_bool(object, key);
        break;
    case KIND_UNSIGNED:
        *(unsigned *)member = (unsigned)json_get_u64(object, key, 0);
        break;
    case KIND_U64:
        *(uint64_t *)member = json_get_u64(object, key, UINT64_MAX);
        break;
    case KIND_I64: {
        double value = json_get_double(object, key, INFINITY);
        *(int64_t *)member = fabs(value) < 0x1p62 ? (int64_t)value : INT64_MAX;
        break;
    }
    case KIND_CHARS:
        text_copy(member, field->size, json_get_string(object, key, ""));
        break;
    case KIND_STRING:
        return (*(char **)member = strdup(json_get_string(object, key, ""))) ? 0 : -ENOMEM;
    case KIND_PROCESS:
        *(struct process_id *)member = read_process(json_get(object, key));
        break;
    }
    return 0;
}

static int read_fields(const cJSON *object, const struct field *fields, void *target) {
    for (const struct field *field = fields; field->key; field++)
        if (json_get(object, field->key) &&
            read_field(object, field, (char *)target + field->offset) < 0)
            return -ENOMEM;
    return 0;
}

/* The scan after a restart finds a process again through its parent. So a huge job's record, which
 * would take long to write, leaves out those that have not used the GPU. */
static bool is_worth_saving(const struct broker_lease *broker_lease, const struct member *member) {
    const struct lease *lease = &broker_lease->core;

    if (member->exited_stamp || member->worker)
        return false;
    return member - lease->members < MEMBERS_ALWAYS_SAVED || member->has_held ||
           process_id_equal(member->id, lease->job) ||
           (member->parent_pid != broker_lease->membership.supervisor.pid &&
            !lease_find_member_by_pid(lease, member->parent_pid));
}

static void write_processes(cJSON *record, const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    const struct membership *membership = &broker_lease->membership;

    cJSON *members = json_set_array(record, "members");
    for (const struct member *m = lease->members; m < lease->members + lease->n_members; m++)
        if (is_worth_saving(broker_lease, m))
            write_fields(json_set_object(members, NULL), member_fields, m, &(struct member){0});

    cJSON *scores = json_set_array(record, "oom_scores");
    for (size_t i = 0; i < broker_lease->n_oom_scores; i++) {
        cJSON *row = json_set_object(scores, NULL);

        write_process(row, "process", broker_lease->oom_scores[i].process);
        json_set_int(row, "score", broker_lease->oom_scores[i].score);
    }

    cJSON *bystanders = json_set_array(record, "bystanders");
    for (size_t i = 0; i < lease->n_bystanders; i++)
        write_fields(json_set_object(bystanders, NULL), bystander_fields, &lease->bystanders[i],
                     &(struct client_figures){0});

    cJSON *prior_children = json_set_array(record, PRIOR_CHILDREN_KEY);
    for (size_t i = 0; i < membership->n_prior_children; i++)
        write_process(prior_children, NULL, membership->prior_children[i]);

    cJSON *subshells = json_set_array(record, "subshells");
    for (size_t i = 0; i < membership->n_subshells; i++)
        write_process(subshells, NULL, membership->subshells[i]);

    cJSON *containers = json_set_array(record, "containers");
    for (size_t i = 0; i < membership->n_containers; i++)
        json_set_string(containers, NULL, membership->containers[i]);
}

static int read_processes(const cJSON *record, struct broker_lease *broker_lease) {
    struct lease *lease = &broker_lease->core;
    struct membership *membership = &broker_lease->membership;
    const cJSON *item;

    cJSON_ArrayForEach(item, json_get(record, "members")) {
        struct member member = {.uid = lease->request.uid};

        if (read_fields(item, member_fields, &member) < 0 ||
            ARRAY_APPEND(lease->members, lease->n_members, member) < 0)
            return -ENOMEM;
    }
    if (lease->n_members > 0)
        qsort(lease->members, lease->n_members, sizeof(struct member), process_id_compare);

    cJSON_ArrayForEach(item, json_get(record, "oom_scores")) {
        struct saved_oom_score saved = {read_process(json_get(item, "process")),
                                        (int)json_get_double(item, "score", 0)};

        if (ARRAY_APPEND(broker_lease->oom_scores, broker_lease->n_oom_scores, saved) < 0)
            return -ENOMEM;
    }
    cJSON_ArrayForEach(item, json_get(record, "bystanders")) {
        struct client_figures figures = {0};

        if (read_fields(item, bystander_fields, &figures) < 0 ||
            ARRAY_APPEND(lease->bystanders, lease->n_bystanders, figures) < 0)
            return -ENOMEM;
    }
    cJSON_ArrayForEach(item, json_get(record, PRIOR_CHILDREN_KEY))
        if (ARRAY_APPEND(membership->prior_children, membership->n_prior_children,
                         read_process(item)) < 0)
            return -ENOMEM;
    cJSON_ArrayForEach(item, json_get(record, "subshells"))
        if (ARRAY_APPEND(membership->subshells, membership->n_subshells, read_process(item)) < 0)
            return -ENOMEM;
    cJSON_ArrayForEach(item, json_get(record, "containers"))
        if (membership_add_container(membership, cJSON_GetStringValue(item), NULL) < 0)
            return -EBADMSG;
    return 0;
}

static void write_estimates(cJSON *record, const struct request *request) {
    cJSON *estimates = NULL;

    for (enum card_kind kind = 0; kind < N_CARD_KINDS; kind++)
        if (request->estimates[kind].host_needs_bytes > 0) {
            estimates = estimates ?: json_set_object(record, "estimates");
            write_fields(json_set_object(estimates, card_kind_to_string(kind)), estimate_fields,
                         &request->estimates[kind], &(struct card_estimate){0});
        }
}

static void read_estimates(const cJSON *record, struct request *request) {
    for (enum card_kind kind = 0; kind < N_CARD_KINDS; kind++)
        (void)read_fields(json_get(json_get(record, "estimates"), card_kind_to_string(kind)),
                          estimate_fields, &request->estimates[kind]);
}

static void write_worker(cJSON *object, const struct worker *worker) {
    write_fields(object, worker_fields, worker, &(struct worker){0});
    json_set_bool(object, "ready", worker->phase == WORKER_READY);
    json_set_bool(object, "gone", worker->phase == WORKER_GONE);
}

static int read_worker(const cJSON *object, struct broker_lease *broker_lease) {
    if (!object)
        return 0;

    struct worker *worker = broker_lease_add_worker(broker_lease);
    if (!worker)
        return -ENOMEM;
    worker->phase = json_get_bool(object, "ready")  ? WORKER_READY
                    : json_get_bool(object, "gone") ? WORKER_GONE
                                                    : WORKER_PENDING;
    return read_fields(object, worker_fields, worker);
}

cJSON *record_from_lease(const struct broker_lease *broker_lease) {
    const struct lease *lease = &broker_lease->core;
    cJSON *record = cJSON_CreateObject();
    struct broker_lease initial = {0};

    lease_init(&initial.core);
    write_fields(record, lease_fields, broker_lease, &initial);
    json_set_string(record, "id", lease->id);
    json_set_string(record, "user", broker_lease->user->name);
    json_set_string(record, "state", lease_state_to_string(lease->state));
    json_set_string(record, "priority", priority_to_string(lease->request.priority));
    if (lease->request.vendor >= 0)
        json_set_string(record, "vendor", vendor_to_string(lease->request.vendor));
    if (lease->drain != DRAIN_NONE)
        json_set_string(record, "drain", drain_cause_to_string(lease->drain));
    if (lease->card)
        json_set_string(record, "card", lease->card->info.address);
    if (lease->parent)
        json_set_string(record, "parent", lease->parent->id);
    if (lease->card && lease_is_queued(lease) && lease->state == LEASE_PARKED)
        json_set_bool(record, "resuming", true);

    write_estimates(record, &lease->request);
    write_processes(record, broker_lease);
    if (broker_lease->worker)
        write_worker(json_set_object(record, "worker"), broker_lease->worker);
    return record;
}

static int read_lease(const cJSON *record, struct cards *cards, struct broker_lease *broker_lease) {
    struct lease *lease = &broker_lease->core;
    const char *address = json_get_string(record, "card", NULL);
    int state = lease_state_from_string(json_get_string(record, "state", ""));
    int priority = priority_from_string(json_get_string(record, "priority", ""));
    int drain = drain_cause_from_string(json_get_string(record, "drain", "none"));

    int r = read_fields(record, lease_fields, broker_lease);
    if (r < 0)
        return r;
    if (state < 0 || state == LEASE_CLOSED || priority < 0 || drain < 0 || !lease->request.name ||
        (state == LEASE_WAITING) != !address)
        return -EBADMSG;

    TEXT_COPY(lease->id, json_get_string(record, "id", ""));
    lease->state = state;
    lease->drain = drain;
    lease->request.priority = priority;
    lease->request.vendor = MAX(vendor_from_string(json_get_string(record, "vendor", "")), -1);
    lease->request.supervised = broker_lease->membership.supervisor.pid != 0;
    lease->request.has_owner = broker_lease->membership.owner.pid != 0;
    if (address && !(lease->card = cards_recall(cards, address)))
        return -ENOMEM;

    read_estimates(record, &lease->request);
    r = read_processes(record, broker_lease);
    return r < 0 ? r : read_worker(json_get(record, "worker"), broker_lease);
}

int record_to_lease(const cJSON *record, struct leases *leases, struct cards *cards,
                    struct broker_lease **ret) {
    _cleanup_(broker_lease_freep) struct broker_lease *lease = broker_lease_new(
        leases, (uid_t)json_get_u64(record, "uid", 0), json_get_string(record, "user", ""));

    int r = lease ? read_lease(record, cards, lease) : -ENOMEM;
    if (r >= 0)
        *ret = TAKE_PTR(lease);
    return r;
}

cJSON *record_from_card(const struct core_card *card) {
    cJSON *record = cJSON_CreateObject();

    json_set_string(record, "addr", card->info.address);
    json_set_string(record, "alloc", card->avoid_managed ? "device" : NULL);

    write_fields(record, card_fields, card, &(struct core_card){0});

    cJSON *contexts = json_set_array(record, "idle_contexts");
    for (size_t i = 0; i < card->n_idle_contexts; i++)
        write_fields(json_set_object(contexts, NULL), context_fields, &card->idle_contexts[i],
                     &(struct idle_context){0});

    cJSON *departures = json_set_array(record, "departures");
    for (size_t i = 0; i < card->n_departures; i++)
        write_fields(json_set_object(departures, NULL), departure_fields, &card->departures[i],
                     &(struct departure){0});
    return record;
}

void record_to_card(const cJSON *record, struct core_card *card) {
    const cJSON *item;

    card->avoid_managed = streq(json_get_string(record, "alloc", ""), "device");
    memset(card->carried, 0, sizeof(card->carried));
    (void)read_fields(record, card_fields, card);
    card->n_departures = card->n_idle_contexts = 0;
    cJSON_ArrayForEach(item, json_get(record, "idle_contexts")) {
        struct idle_context context = {0};

        if (card->n_idle_contexts < IDLE_CONTEXTS_MAX &&
            read_fields(item, context_fields, &context) >= 0)
            card->idle_contexts[card->n_idle_contexts++] = context;
    }
    cJSON_ArrayForEach(item, json_get(record, "departures")) {
        struct departure departure = {0};

        if (card->n_departures < DEPARTURES_MAX &&
            read_fields(item, departure_fields, &departure) >= 0)
            card->departures[card->n_departures++] = departure;
    }
}
