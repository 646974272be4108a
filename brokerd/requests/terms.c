#include "brokerd/requests/terms.h"

#include <signal.h>

#include "common/text.h"

#define NAME_MAX_BYTES 255
#define COMMAND_SIZE 512
#define PARK_TTL_DEFAULT_USEC (30 * USEC_PER_MINUTE)

struct terms {
    const char *engine, *group, *command, *priority, *backend, *folder;
    uint64_t needs, vram_needs, host_needs;
    usec_t wait, min_turn, max_time, ttl, park_ttl, grace, drain_max, patience;
    int stop_signal;
    bool pinned, passive, no_borrow, share, estimated, gateway, requeues, has_work;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct terms, member)}

static const struct json_field terms_fields[] = {
    FIELD(STRING, engine),    FIELD(STRING, group),      FIELD(STRING, command),
    FIELD(STRING, priority),  FIELD(STRING, backend),    FIELD(U64, needs),
    FIELD(U64, host_needs),   FIELD(SECONDS, wait),      FIELD(SECONDS, min_turn),
    FIELD(SECONDS, max_time), FIELD(SECONDS, ttl),       FIELD(SECONDS, park_ttl),
    FIELD(BOOL, pinned),      FIELD(BOOL, passive),      FIELD(BOOL, requeues),
    FIELD(BOOL, has_work),    FIELD(SECONDS, patience),  FIELD(BOOL, no_borrow),
    FIELD(SECONDS, grace),    FIELD(SECONDS, drain_max), FIELD(INT, stop_signal),
    FIELD(BOOL, share),       FIELD(BOOL, estimated),    FIELD(BOOL, gateway),
    FIELD(U64, vram_needs),   FIELD(STRING, folder),     {0},
};

static int check_names(const struct terms *terms, struct error *error) {
    if (isempty(terms->engine))
        return error_set(error, EINVAL, "\"engine\" is required");
    if (strlen(terms->engine) > NAME_MAX_BYTES || strlen(terms->group ?: "") > NAME_MAX_BYTES)
        return error_set(error, E2BIG, "the name is too long: the limit is %d bytes",
                         NAME_MAX_BYTES);
    return 0;
}

int terms_read_priority(const struct call *call, const char *name, struct error *error) {
    const char *allowed = call->requests->config->foreground_users;
    const struct peer *peer = &call->connection->peer;
    int priority = priority_from_string(name);
    char uid[16];

    if (priority < 0)
        return error_set(error, EINVAL,
                         "unknown priority \"%.32s\": use batch, interactive, foreground or hold",
                         name);
    if (priority < PRIORITY_FOREGROUND || peer_is_privileged(peer))
        return priority;
    if (priority == PRIORITY_HOLD)
        return error_set(error, EPERM, "only root or the broker's own user may use hold priority");

    (void)snprintf(uid, sizeof(uid), "%u", peer->uid);
    if (!text_matches_any(allowed, uid) && !text_matches_any(allowed, call->caller->user_name))
        return error_set(error, EPERM,
                         "foreground priority is only for root, the broker's own user, and those "
                         "in its setting foreground-users");
    return priority;
}

static int fill_request(const struct call *call, const struct terms *terms, struct request *request,
                        struct error *error) {
    char command[COMMAND_SIZE];

    int priority = isempty(terms->priority) ? PRIORITY_INTERACTIVE
                                            : terms_read_priority(call, terms->priority, error);
    if (priority < 0)
        return priority;
    if (terms->stop_signal <= 0 || terms->stop_signal >= NSIG)
        return error_set(error, EINVAL, "\"stop_signal\" must be the number of a signal");

    request->priority = priority;
    request->vfio = priority == PRIORITY_HOLD && streq(terms->group ?: "", "vfio");
    request->pinned = terms->pinned || request->vfio;
    request->passive = terms->passive;
    request->requeues = terms->requeues || terms->gateway;
    request->has_work = terms->has_work;
    request->patience_usec = terms->patience;
    request->no_borrow = terms->no_borrow;
    request->states_deadline =
        json_get(call->message, "grace") || json_get(call->message, "drain_max");
    request->grace_usec = terms->grace;
    request->drain_max_usec = terms->drain_max;
    request->stop_signal = terms->stop_signal;
    request->min_turn_usec = terms->min_turn == USEC_INFINITY ? 0 : terms->min_turn;
    request->wait_usec = terms->wait ?: call->requests->config->default_wait_usec;
    request->max_time_usec = terms->max_time ?: USEC_INFINITY;
    request->ttl_usec = terms->ttl ?: USEC_INFINITY;
    request->park_ttl_usec = terms->park_ttl ?: PARK_TTL_DEFAULT_USEC;

    TEXT_COPY(command, terms->command ?: "");
    if (!(request->name = strdup(terms->engine)) ||
        (terms->group && !(request->group = strdup(terms->group))) ||
        (terms->command && !(request->command = strdup(command))))
        return error_oom(error);
    return 0;
}

static int fill_budget(const struct call *call, const struct terms *terms, struct request *request,
                       struct error *error) {
    if (terms->vram_needs > 0 && !terms->share)
        return error_set(error, EINVAL, "a VRAM budget (--vram-mib) is for a sharer: add --share");
    if (terms->share && request->vfio)
        return error_set(error, EINVAL, "a VFIO hold cannot share its card");

    request->share = terms->share;
    request->estimated = terms->estimated;
    request->needs_bytes = terms->vram_needs ?: terms->needs;
    request->host_needs_bytes = terms->host_needs;
    request->profile = profile_key(request->uid, terms->engine, terms->command, terms->folder);
    request->from_gateway = terms->gateway;
    if (terms->gateway)
        request->gateway = call->caller->peer.id;
    return 0;
}

static int read_estimates(const cJSON *estimates, struct request *request, struct error *error) {
    static const struct json_field fields[] = {
        {"vram_needs", JSON_FIELD_U64, offsetof(struct card_estimate, needs_bytes)},
        {"host_needs", JSON_FIELD_U64, offsetof(struct card_estimate, host_needs_bytes)},
        {"vram", JSON_FIELD_U64, offsetof(struct card_estimate, pool_bytes[POOL_VRAM])},
        {"gtt", JSON_FIELD_U64, offsetof(struct card_estimate, pool_bytes[POOL_GTT])},
        {"process", JSON_FIELD_U64, offsetof(struct card_estimate, process_bytes)},
        {0},
    };

    for (enum card_kind kind = 0; kind < N_CARD_KINDS; kind++) {
        struct card_estimate *estimate = &request->estimates[kind];

        int r = json_read_fields(json_get(estimates, card_kind_to_string(kind)), fields, estimate,
                                 error);
        if (r < 0)
            return r;

        /* Whether a lease runs beside others must not depend on its card. */
        if (!request->share)
            estimate->needs_bytes = request->needs_bytes;
    }
    return 0;
}

static int read_backend(const struct cards *cards, const char *name, struct request *request,
                        struct error *error) {
    int backend = isempty(name) ? GPU_BACKEND_AUTO : gpu_backend_from_string(name);
    if (backend < 0)
        return error_set(error, EINVAL, "unknown backend \"%.32s\": use amd or nvidia", name);
    if (backend == GPU_BACKEND_AUTO || backend == GPU_BACKEND_ALL)
        return 0;

    request->vendor = backend == GPU_BACKEND_AMD ? VENDOR_AMD : VENDOR_NVIDIA;
    return probe_check_backend(&cards->probe, backend, error) < 0 ? -EPROTONOSUPPORT : 0;
}

int terms_read(const struct call *call, struct request *request, struct error *error) {
    const struct cards *cards = call->requests->cards;
    struct terms terms = {
        .grace = DEFAULT_GRACE_USEC, .stop_signal = SIGTERM, .patience = USEC_INFINITY};

    int r = json_read_fields(call->message, terms_fields, &terms, error);
    if (r >= 0)
        r = check_names(&terms, error);
    if (r >= 0)
        r = fill_request(call, &terms, request, error);
    if (r >= 0)
        r = fill_budget(call, &terms, request, error);
    if (r >= 0)
        r = read_estimates(json_get(call->message, "estimates"), request, error);
    return r < 0 ? r : read_backend(cards, terms.backend, request, error);
}
