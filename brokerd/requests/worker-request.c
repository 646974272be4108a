#include "brokerd/requests/worker-request.h"

#include <fcntl.h>

#include "common/text.h"

struct worker_request {
    const char *model, *alloc, *device, *speculate, *kv_cache;
    uint64_t context, parallel, cache_file;
};

static const struct json_field worker_fields[] = {
    {"model", JSON_FIELD_STRING, offsetof(struct worker_request, model)},
    {"alloc", JSON_FIELD_STRING, offsetof(struct worker_request, alloc)},
    {"device", JSON_FIELD_STRING, offsetof(struct worker_request, device)},
    {"context", JSON_FIELD_U64, offsetof(struct worker_request, context)},
    {"parallel", JSON_FIELD_U64, offsetof(struct worker_request, parallel)},
    {"speculate", JSON_FIELD_STRING, offsetof(struct worker_request, speculate)},
    {"kv_cache", JSON_FIELD_STRING, offsetof(struct worker_request, kv_cache)},
    {"cache_file", JSON_FIELD_U64, offsetof(struct worker_request, cache_file)},
    {0},
};

/* A hold keeps the card for something else, so it gets no worker that it did not ask for. */
static bool wants_worker(const struct call *call) {
    return json_get(call->message, "worker") ||
           (call->requests->config->worker == WORKER_ALWAYS &&
            priority_from_string(json_get_string(call->message, "priority", "")) != PRIORITY_HOLD);
}

const char *worker_request_model(const struct call *call) {
    const char *named = json_get_string(json_get(call->message, "worker"), "model", "");

    if (!wants_worker(call))
        return NULL;
    if (!isempty(named))
        return named;
    return call->connection->wire.n_fds > 0 ? "model" : call->requests->config->model;
}

static bool may_open(const struct call *call, const char *model) {
    return peer_is_privileged(&call->connection->peer) ||
           streq(model, call->requests->config->model ?: "");
}

void worker_request_prepare(const struct call *call, const char *model) {
    if (model && call->connection->wire.n_fds == 0 && may_open(call, model))
        call->caller->model_path = strdup(model);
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

static int take_opened_files(const struct call *call, struct worker *worker, struct error *error) {
    struct caller *caller = call->caller;

    if (!may_open(call, worker->model))
        return error_set(error, EPERM,
                         "the broker opens no file for another user: send %s as a descriptor",
                         worker->model);
    if (!caller->model_path || !streq(caller->model_path, worker->model))
        return error_set(error, ENOEXEC, "%s has not been opened: ask for it by name",
                         worker->model);
    if (caller->model_result < 0)
        return error_set(error, ENOEXEC, "%s", caller->model_error.message);

    worker->files = TAKE_VALUE(caller->model, (struct model_files){0});
    return 0;
}

int worker_request_take_files(const struct call *call, struct worker *worker, struct error *error) {
    worker->files.n_fds = wire_take_fds(&call->connection->wire, worker->files.fds);

    int r = check_readable(&worker->files, error);
    if (r >= 0 && worker->files.n_fds == 0 && worker->model)
        r = take_opened_files(call, worker, error);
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

int worker_request_read(const struct call *call, struct broker_lease *lease, struct error *error) {
    static const char *const allocs[] = {"auto", "managed", "device"};
    static const char *const devices[] = {"auto", "hip", "cuda", "cpu"};
    static const char *const speculations[] = {"auto", "off", "lookup", "mtp"};
    static const char *const kv_caches[] = {"f16", "q8"};
    const cJSON *object = json_get(call->message, "worker");
    struct worker_request request = {0};

    if (!wants_worker(call))
        return 0;
    if (object && !cJSON_IsObject(object))
        return error_set(error, EINVAL, "\"worker\" must be an object");
    if (lease->core.request.vfio)
        return error_set(error, EINVAL, "a VFIO hold cannot have a worker");

    int r = json_read_fields(object, worker_fields, &request, error);
    if (r >= 0)
        r = check_keyword("alloc", request.alloc, allocs, ELEMENTSOF(allocs), error);
    if (r >= 0)
        r = check_keyword("device", request.device, devices, ELEMENTSOF(devices), error);
    if (r >= 0)
        r = check_keyword("speculate", request.speculate, speculations, ELEMENTSOF(speculations),
                          error);
    if (r >= 0)
        r = check_keyword("kv_cache", request.kv_cache, kv_caches, ELEMENTSOF(kv_caches), error);
    if (r < 0)
        return r;

    const char *model = worker_request_model(call);
    struct worker *worker = broker_lease_add_worker(lease);
    if (!worker || (model && !(worker->model = strndup(model, PATH_MAX))))
        return error_oom(error);

    worker->context = request.context;
    worker->parallel = request.parallel;
    worker->cache_file_bytes = request.cache_file;
    TEXT_COPY(worker->speculate, request.speculate ?: "");
    TEXT_COPY(worker->kv_cache, request.kv_cache ?: "");
    TEXT_COPY(worker->alloc, request.alloc ?: "");
    TEXT_COPY(worker->device, request.device ?: "");
    return worker_request_take_files(call, worker, error);
}
