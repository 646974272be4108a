/* The requests that make a lease, take one up again, or add members to one. */
#include <fcntl.h>

#include "brokerd/leases/members.h"
#include "brokerd/leases/messages.h"
#include "brokerd/procfs.h"
#include "brokerd/requests/requests.h"
#include "brokerd/worker/worker.h"
#include "common/text.h"

#define NAME_MAX_BYTES 255
#define COMMAND_SIZE 512
#define LEASES_PER_USER_MAX 2048
#define PARK_TTL_DEFAULT_USEC (30 * USEC_PER_MINUTE)

struct acquire {
    const char *engine, *group, *command, *priority, *backend, *lease;
    uint64_t needs, host_needs, pid_start;
    usec_t wait, min_turn, max_time, ttl, park_ttl;
    bool pinned, passive, supervised, ack;
    int pid, owner;
    const cJSON *containers, *worker;
};

#define FIELD(type, member) {#member, JSON_FIELD_##type, offsetof(struct acquire, member)}

static const struct json_field acquire_fields[] = {
    FIELD(STRING, engine),
    FIELD(STRING, group),
    FIELD(STRING, command),
    FIELD(STRING, priority),
    FIELD(STRING, backend),
    FIELD(STRING, lease),
    FIELD(U64, needs),
    FIELD(U64, host_needs),
    FIELD(U64, pid_start),
    FIELD(SECONDS, wait),
    FIELD(SECONDS, min_turn),
    FIELD(SECONDS, max_time),
    FIELD(SECONDS, ttl),
    FIELD(SECONDS, park_ttl),
    FIELD(BOOL, pinned),
    FIELD(BOOL, passive),
    FIELD(BOOL, supervised),
    FIELD(BOOL, ack),
    FIELD(INT, pid),
    FIELD(INT, owner),
    FIELD(ARRAY, containers),
    FIELD(OBJECT, worker),
    {0},
};

struct worker_request {
    const char *model, *alloc, *device;
    uint64_t context;
};

static const struct json_field worker_fields[] = {
    {"model", JSON_FIELD_STRING, offsetof(struct worker_request, model)},
    {"alloc", JSON_FIELD_STRING, offsetof(struct worker_request, alloc)},
    {"device", JSON_FIELD_STRING, offsetof(struct worker_request, device)},
    {"context", JSON_FIELD_U64, offsetof(struct worker_request, context)},
    {0},
};

static int check_limits(const struct connection *connection, const struct acquire *acquire,
                        struct error *error) {
    size_t n_leases = 0;

    if (isempty(acquire->engine))
        return error_set(error, EINVAL, "\"engine\" is required");
    if (strlen(acquire->engine) > NAME_MAX_BYTES || strlen(acquire->group ?: "") > NAME_MAX_BYTES)
        return error_set(error, E2BIG, "the name is too long: the limit is %d bytes",
                         NAME_MAX_BYTES);

    LIST_FOREACH(struct broker_lease, broker_lease, &connection->broker->broker_leases, link)
        n_leases += broker_lease->lease.request.uid == connection->peer.uid;
    if (n_leases >= LEASES_PER_USER_MAX)
        return error_set(error, E2BIG,
                         "too many leases and queue places: the limit is %d for each user",
                         LEASES_PER_USER_MAX);
    return 0;
}

static int read_terms(const struct connection *connection, const struct acquire *acquire,
                      struct request *request, struct error *error) {
    char command[COMMAND_SIZE];

    int priority =
        isempty(acquire->priority) ? PRIORITY_INTERACTIVE : priority_from_string(acquire->priority);
    if (priority < 0)
        return error_set(error, EINVAL,
                         "unknown priority \"%.32s\": use batch, interactive, foreground or hold",
                         acquire->priority);
    if (priority == PRIORITY_HOLD && !peer_is_privileged(&connection->peer))
        return error_set(error, EPERM, "only root or the broker's own user may use hold priority");

    request->priority = priority;
    request->vfio = priority == PRIORITY_HOLD && streq(acquire->group ?: "", "vfio");
    request->pinned = acquire->pinned || request->vfio;
    request->passive = acquire->passive;
    request->needs_bytes = acquire->needs;
    request->host_needs_bytes = acquire->host_needs;
    request->min_turn_usec = acquire->min_turn == USEC_INFINITY ? 0 : acquire->min_turn;
    request->wait_usec = acquire->wait ?: connection->broker->config->default_wait_usec;
    request->max_time_usec = acquire->max_time ?: USEC_INFINITY;
    request->ttl_usec = acquire->ttl ?: USEC_INFINITY;
    request->park_ttl_usec = acquire->park_ttl ?: PARK_TTL_DEFAULT_USEC;

    TEXT_COPY(command, acquire->command ?: "");
    if (!(request->name = strdup(acquire->engine)) ||
        (acquire->group && !(request->group = strdup(acquire->group))) ||
        (acquire->command && !(request->command = strdup(command))))
        return error_oom(error);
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

/* The address is what is kept: an index can come to mean another card while the request waits. */
static int read_card(const struct cards *cards, const cJSON *selector, struct request *request,
                     struct error *error) {
    const char *text = cJSON_GetStringValue(selector);
    const struct card *info;
    char index[16];

    if (cJSON_IsNumber(selector)) {
        (void)snprintf(index, sizeof(index), "%d", selector->valueint);
        text = index;
    } else if (selector && !text)
        return error_set(error, EINVAL, "\"card\" must be a string");
    if (isempty(text))
        return 0;

    if (card_list_select(&cards->list, text, &info, error) < 0)
        return -ENODEV;
    if (request->vendor >= 0 && request->vendor != (int)info->vendor)
        return error_set(error, ENODEV, "%s is not a card of the %s backend", info->id,
                         vendor_to_string(request->vendor));
    TEXT_COPY(request->address, info->address);
    return 0;
}

static int add_containers(struct broker_lease *broker_lease, const cJSON *containers,
                          struct error *error) {
    size_t n_known = broker_lease->membership.n_containers;
    const cJSON *id;

    cJSON_ArrayForEach(id, containers) {
        int r =
            membership_add_container(&broker_lease->membership, cJSON_GetStringValue(id), error);
        if (r < 0)
            return r;
    }

    if (broker_lease->begun && broker_lease->membership.n_containers > n_known) {
        members_recover(broker_lease);
        core_touch(&broker_lease->broker->core, &broker_lease->lease);
    }
    return 0;
}

static int add_process(struct connection *connection, struct broker_lease *broker_lease, int pid,
                       bool named, struct error *error) {
    struct process_id id;

    int r = peer_find_process(&connection->peer, pid, &id, error);
    if (r < 0 || !id.pid || process_id_equal(id, broker_lease->membership.named))
        return r;
    if (id.pid == getpid())
        return error_set(error, EINVAL, "process %d is the broker itself", pid);

    if (named) {
        broker_lease->membership.named = id;
        membership_find_cgroup(&broker_lease->membership, connection->peer.id.pid);
    }
    (void)procfs_set_oom_score(id, connection->broker->config->oom_score_adj);
    if (members_add(broker_lease, id) < 0)
        return error_oom(error);
    core_touch(&connection->broker->core, &broker_lease->lease);
    return 0;
}

static int read_processes(struct connection *connection, const struct acquire *acquire,
                          struct broker_lease *broker_lease, struct error *error) {
    struct membership *membership = &broker_lease->membership;

    int r = add_containers(broker_lease, acquire->containers, error);
    if (r >= 0 && acquire->pid)
        r = add_process(connection, broker_lease, acquire->pid, true, error);
    if (r >= 0 && acquire->owner)
        r = peer_find_process(&connection->peer, acquire->owner, &membership->owner, error);
    if (r < 0)
        return r;
    if (acquire->owner && !membership->owner.pid)
        return error_set(error, EINVAL,
                         "the broker cannot see this PID namespace, so it cannot watch an owner");

    if (acquire->supervised && membership->named.pid)
        membership->supervisor = connection->peer.id;
    if (membership_note_prior_children(membership) < 0 ||
        (membership->owner.pid && members_add_subshell(broker_lease, connection->peer.id.pid) < 0))
        return error_oom(error);
    return 0;
}

/* A descriptor that cannot be read from proves no right to read the file. */
static int check_readable(const struct model_files *files, struct error *error) {
    for (size_t i = 0; i < files->n_fds; i++) {
        int flags = fcntl(files->fds[i], F_GETFL);
        if (flags < 0 || flags & O_PATH || (flags & O_ACCMODE) == O_WRONLY)
            return error_set(error, EPERM, "a model's descriptor must be open for reading");
    }
    return 0;
}

static int open_model(struct connection *connection, struct worker *worker, struct error *error) {
    const char *configured = connection->broker->config->model;

    worker->files.n_fds = wire_take_fds(&connection->wire, worker->files.fds);
    int r = check_readable(&worker->files, error);
    if (r >= 0 && worker->files.n_fds == 0 && worker->model) {
        if (!peer_is_privileged(&connection->peer) && !streq(worker->model, configured ?: ""))
            return error_set(error, EPERM,
                             "the broker opens no file for another user: send %s as a descriptor",
                             worker->model);
        r = model_files_open(worker->model, &worker->files, error) < 0 ? -ENOEXEC : 0;
    }

    if (r < 0)
        model_files_done(&worker->files);
    worker->has_files = r >= 0;
    return r;
}

static int check_keyword(const char *key, const char *value, const char *const *names, size_t n,
                         struct error *error) {
    if (isempty(value) || text_lookup(names, n, value) >= 0)
        return 0;
    return error_set(error, EINVAL, "unknown %s \"%.32s\"", key, value);
}

static int read_worker(struct connection *connection, const cJSON *object,
                       struct broker_lease *broker_lease, struct error *error) {
    static const char *const allocs[] = {"auto", "managed", "device"};
    static const char *const devices[] = {"auto", "hip", "cuda", "cpu"};
    const struct config *config = connection->broker->config;
    struct worker_request request = {0};

    /* A hold keeps the card for something else, so it gets no worker that it did not ask for. */
    if (!object &&
        (config->worker != WORKER_ALWAYS || broker_lease->lease.request.priority == PRIORITY_HOLD))
        return 0;
    if (broker_lease->lease.request.vfio)
        return error_set(error, EINVAL, "a VFIO hold cannot have a worker");

    int r = json_read_fields(object, worker_fields, &request, error);
    if (r >= 0)
        r = check_keyword("alloc", request.alloc, allocs, ELEMENTSOF(allocs), error);
    if (r >= 0)
        r = check_keyword("device", request.device, devices, ELEMENTSOF(devices), error);
    if (r < 0)
        return r;

    const char *model = !isempty(request.model)      ? request.model
                        : connection->wire.n_fds > 0 ? "model"
                                                     : config->model;
    struct worker *worker = broker_lease->worker = worker_new(broker_lease);
    if (!worker || (model && !(worker->model = strndup(model, PATH_MAX))))
        return error_oom(error);

    worker->context = request.context;
    TEXT_COPY(worker->alloc, request.alloc ?: "");
    TEXT_COPY(worker->device, request.device ?: "");
    return open_model(connection, worker, error);
}

static int submit(struct connection *connection, const struct acquire *acquire, const cJSON *info,
                  struct error *error) {
    struct broker *broker = connection->broker;

    int r = check_limits(connection, acquire, error);
    if (r < 0)
        return r;

    _cleanup_(broker_lease_freep) struct broker_lease *broker_lease = broker_lease_new(broker);
    if (!broker_lease)
        return error_oom(error);

    struct request *request = &broker_lease->lease.request;
    broker_lease_set_user(broker_lease, connection->peer.uid);
    r = read_terms(connection, acquire, request, error);
    if (r >= 0)
        r = read_backend(&broker->cards, acquire->backend, request, error);
    if (r >= 0)
        r = read_card(&broker->cards, info, request, error);
    if (r >= 0)
        r = read_worker(connection, acquire->worker, broker_lease, error);
    if (r >= 0)
        r = read_processes(connection, acquire, broker_lease, error);
    if (r < 0)
        return r;

    /* A shell execs its last command, so a wrapper can be the very process that owns a lease. A
     * program that owns one and merely asks for another is to queue. */
    bool is_wrapper =
        acquire->supervised || acquire->worker ||
        (acquire->owner && !process_id_equal(broker_lease->membership.owner, connection->peer.id));
    struct broker_lease *lender = members_find_lease(broker, connection->peer.id.pid, is_wrapper);
    if (lender)
        members_lend(lender, broker_lease);
    else
        broker_lease->unattached = true;
    core_submit(&broker->core, &broker_lease->lease);
    broker_lease_connect(TAKE_PTR(broker_lease), connection);
    return 0;
}

void request_acquire(struct connection *connection, const cJSON *message) {
    struct acquire acquire = {0};
    struct error error;

    if (!requests_read(connection, message, acquire_fields, &acquire))
        return;

    peer_identify(&connection->peer);
    int r = submit(connection, &acquire, json_get(message, "card"), &error);
    if (r < 0)
        requests_fail(connection, r, &error);
}

static struct broker_lease *find_saved(struct connection *connection,
                                       const struct acquire *acquire) {
    struct process_id id = {0};

    if (acquire->lease)
        return broker_lease_find(connection->broker, acquire->lease);
    if (peer_find_process(&connection->peer, acquire->pid, &id, NULL) < 0 || !id.pid ||
        (acquire->pid_start && acquire->pid_start != id.start_ticks))
        return NULL;

    LIST_FOREACH(struct broker_lease, broker_lease, &connection->broker->broker_leases, link)
        if (process_id_equal(broker_lease->membership.named, id))
            return broker_lease;
    return NULL;
}

void request_reattach(struct connection *connection, const cJSON *message) {
    struct acquire acquire = {0};
    struct error error;

    if (!requests_read(connection, message, acquire_fields, &acquire))
        return;

    peer_identify(&connection->peer);
    struct broker_lease *broker_lease = find_saved(connection, &acquire);
    if (!broker_lease || broker_lease->lease.placeholder ||
        broker_lease->lease.request.uid != connection->peer.uid) {
        log_info("uid %u asked to reattach %s, which matches no saved lease of theirs",
                 connection->peer.uid, acquire.lease ?: acquire.engine ?: "a lease");
        connection_refuse(connection, broker_lease ? REFUSAL_DENIED : REFUSAL_UNKNOWN_LEASE,
                          "no saved lease of this user matches");
        return;
    }

    /* A worker that is already up can do without the files, though not be started again. */
    struct worker *worker = broker_lease->worker;
    int r = worker && !worker->has_files ? open_model(connection, worker, &error) : 0;
    if (r < 0 && worker->phase != WORKER_READY && !broker_lease->grant_sent) {
        core_end(&connection->broker->core, &broker_lease->lease,
                 "its model could not be opened again");
        requests_fail(connection, r, &error);
        return;
    }

    broker_lease_connect(broker_lease, connection);
    EVENT(connection->broker, "lease.reattached", &broker_lease->lease,
          .pid = broker_lease->membership.named.pid);
}

void request_join(struct connection *connection, const cJSON *message) {
    struct acquire acquire = {0};
    struct error error;

    if (!requests_read(connection, message, acquire_fields, &acquire))
        return;
    struct broker_lease *broker_lease = requests_find_lease(connection, acquire.lease ?: "");
    if (!broker_lease)
        return;

    if (!broker_lease->grant_sent || broker_lease->lease.state > LEASE_DRAINING) {
        connection_refuse(
            connection, REFUSAL_STATE, "%s is %s, so nothing can join it", broker_lease->lease.id,
            broker_lease->grant_sent ? lease_state_to_string(broker_lease->lease.state)
                                     : "waiting");
        return;
    }

    peer_identify(&connection->peer);
    int r = add_containers(broker_lease, acquire.containers, &error);
    if (r >= 0 && acquire.pid)
        r = add_process(connection, broker_lease, acquire.pid, false, &error);
    if (r < 0)
        requests_fail(connection, r, &error);
    else
        connection_answer(connection, message_granted(broker_lease));
}

void request_attach(struct connection *connection, const cJSON *message) {
    struct broker_lease *broker_lease = connection->broker_lease;
    struct acquire acquire = {0};
    struct error error;

    if (!requests_read(connection, message, acquire_fields, &acquire))
        return;

    /* A job can be over before its wrapper gets to name it, and that is no fault. */
    int r = acquire.pid ? add_process(connection, broker_lease, acquire.pid,
                                      !broker_lease->membership.supervisor.pid, &error)
                        : 0;
    if (r == -ESRCH && !acquire.ack)
        r = 0;
    if (r >= 0)
        r = add_containers(broker_lease, acquire.containers, &error);

    if (r < 0)
        requests_fail(connection, r, &error);
    else if (acquire.ack)
        connection_send(connection, message_new(MESSAGE_ATTACHED));
}
