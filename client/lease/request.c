#include "client/lease/request.h"

#include "client/lease/words.h"
#include "common/text.h"

/* Enough to recognise a job by, and far below the broker's limit on a line. */
#define COMMAND_SHOWN_MAX 1024
#define DEFAULT_NAME_MAX 64
#define WORKER_HOST "127.0.0.1"

void shell_quote(struct buffer *out, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789%+,-./:=@_";

    if (*word && !word[strspn(word, plain)]) {
        buffer_puts(out, word);
        return;
    }
    buffer_putc(out, '\'');
    for (const char *c = word; *c; c++)
        if (*c == '\'')
            buffer_puts(out, "'\\''");
        else
            buffer_putc(out, *c);
    buffer_putc(out, '\'');
}

static void set_command(cJSON *request, char *const *job) {
    _cleanup_buffer_ struct buffer command = {0};
    char shown[COMMAND_SHOWN_MAX];

    for (char *const *word = job; *word && command.size < sizeof(shown); word++) {
        if (word != job)
            buffer_putc(&command, ' ');
        shell_quote(&command, *word);
    }
    TEXT_COPY(shown, buffer_string(&command));
    json_set_string(request, "command", shown);
}

static cJSON *describe_needs(const struct lease_options *options, const struct model_needs *needs) {
    cJSON *row = cJSON_CreateObject();

    if (options->share)
        json_set_u64(row, "vram_needs", options->vram_bytes ?: needs->vram_bytes);
    json_set_u64(row, "host_needs",
                 saturating_add(options->host_bytes, needs->gtt_bytes + needs->process_bytes));
    json_set_u64(row, "vram", needs->vram_bytes);
    json_set_u64(row, "gtt", needs->gtt_bytes);
    json_set_u64(row, "process", needs->process_bytes);
    return row;
}

void request_set_estimate(cJSON *request, const struct host_estimate *estimate) {
    const struct lease_options *options = estimate->options;
    cJSON *rows = cJSON_CreateObject();
    const cJSON *row, *largest = NULL;

    for (enum card_kind kind = 0; kind < N_CARD_KINDS; kind++)
        if (estimate->needs[kind].known)
            json_set(rows, card_kind_to_string(kind),
                     describe_needs(options, &estimate->needs[kind]));

    /* These budgets stand for a card of another kind that comes later. */
    cJSON_ArrayForEach(row, rows)
        if (json_get_u64(row, "host_needs", 0) >= json_get_u64(largest, "host_needs", 0))
            largest = row;
    request_replace(request, "host_needs", cJSON_Duplicate(json_get(largest, "host_needs"), false));
    if (options->share)
        request_replace(request, "vram_needs",
                        cJSON_Duplicate(json_get(largest, "vram_needs"), false));

    request_replace(request, "estimates", rows);
    request_replace(request, "estimated", cJSON_CreateBool(options->host_bytes == 0));
    if (estimate->backend)
        request_replace(request, "backend", cJSON_CreateString(estimate->backend));
}

static void set_worker(cJSON *request, const struct lease_options *options) {
    cJSON *worker = json_set_object(request, "worker");

    json_set_string(worker, "model", options->model);
    json_set_string(worker, "alloc", options->alloc);
    json_set_string(worker, "device", lease_options_device(options));
    if (options->context > 0)
        json_set_int(worker, "context", options->context);
    if (options->parallel > 0)
        json_set_int(worker, "parallel", options->parallel);
    json_set_string(worker, "speculate", options->speculate);
    json_set_string(worker, "kv_cache", options->kv_cache);
    if (options->cache_file_bytes > 0)
        json_set_u64(worker, "cache_file", options->cache_file_bytes);
}

cJSON *request_new(const struct lease_options *options, char *const *job) {
    cJSON *request = message_new(MESSAGE_ACQUIRE);
    char name[DEFAULT_NAME_MAX];

    TEXT_COPY(name, job ? words_job_name(job) : "lease");
    json_set_string(request, "engine", options->name ?: name);
    if (job)
        set_command(request, job);
    if (job && !options->name) {
        /* The broker remembers a job that has no name by its command and its folder. */
        _cleanup_free_ char *folder = get_current_dir_name();
        json_set_string(request, "folder", folder ?: "");
    }
    json_set_string(request, "card", options->gpu);
    json_set_string(request, "backend", options->backend);
    json_set_string(request, "priority", options->priority);
    json_set_bool(request, "pinned", options->pinned);
    if (options->no_borrow)
        json_set_bool(request, "no_borrow", true);

    if (options->min_turn_usec != USEC_INFINITY)
        json_set_seconds(request, "min_turn", options->min_turn_usec);
    if (options->max_time_usec > 0)
        json_set_seconds(request, "max_time", options->max_time_usec);
    if (options->needs_bytes > 0)
        json_set_u64(request, "needs", options->needs_bytes);
    if (options->share)
        json_set_bool(request, "share", true);
    if (options->vram_bytes > 0)
        json_set_u64(request, "vram_needs", options->vram_bytes);
    if (options->host_bytes > 0)
        json_set_u64(request, "host_needs", options->host_bytes);
    if (options->worker || options->model || options->device || options->alloc)
        set_worker(request, options);
    return request;
}

void request_replace(cJSON *request, const char *key, cJSON *item) {
    cJSON_DeleteItemFromObjectCaseSensitive(request, key);
    if (item)
        json_set(request, key, item);
}

static void set_variable(cJSON *environment, const char *name, const char *value) {
    if (value)
        request_replace(environment, name, cJSON_CreateString(value));
}

/* HTTP clients send even loopback requests to $http_proxy, and with them the worker's key. Some
 * read the exceptions in lower case and some in upper, so both get the user's list. */
static void exempt_worker_from_proxy(cJSON *environment) {
    static const char *const names[] = {"no_proxy", "NO_PROXY"};

    for (size_t i = 0; i < ELEMENTSOF(names); i++) {
        const char *list = isempty(getenv(names[i])) ? getenv(names[1 - i]) : getenv(names[i]);
        _cleanup_free_ char *padded = text_format(",%s,", list ?: "");
        _cleanup_free_ char *longer =
            text_format("%s%s" WORKER_HOST, list ?: "", isempty(list) ? "" : ",");
        bool exempt = padded && (streq(padded, ",*,") || strstr(padded, "," WORKER_HOST ","));

        set_variable(environment, names[i], exempt ? list : longer);
    }
}

void grant_complete_environment(cJSON *grant, const char *socket_path) {
    cJSON *environment = json_get(grant, "env") ?: json_set_object(grant, "env");
    const cJSON *worker = json_get(grant, "worker");
    const char *url = json_get_string(worker, "url", NULL);

    set_variable(environment, "BERTH_LEASE", json_get_string(grant, "lease", NULL));
    set_variable(environment, "BERTH_SOCKET", socket_path);
    set_variable(environment, "BERTH_PCI_ADDRESS", json_get_string(grant, "addr", NULL));
    /* A template or compose file often leaves it empty, and then ROCm hides every GPU. */
    const char *override = getenv("HSA_OVERRIDE_GFX_VERSION");
    if (override && isempty(override))
        request_replace(environment, "HSA_OVERRIDE_GFX_VERSION", cJSON_CreateNull());
    if (!isempty(url)) {
        set_variable(environment, "OPENAI_BASE_URL", url);
        set_variable(environment, "OPENAI_API_KEY", json_get_string(worker, "key", NULL));
        exempt_worker_from_proxy(environment);
    }
}
