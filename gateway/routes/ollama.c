#include "gateway/routes/ollama.h"

#include <inttypes.h>

#include "common/api/models.h"
#include "common/model-name.h"
#include "common/text.h"
#include "gateway/ollama/reply.h"
#include "gateway/ollama/request.h"

/* The release of Ollama whose API is followed. Clients refuse a server that is too old for them. */
#define OLLAMA_VERSION "0.16.1"
/* Ollama's own figure for a model that never expires is about this far off. */
#define FAR_FUTURE_USEC (USEC_PER_DAY * 365 * 100)

int answer_ollama_root(_unused_ struct proxy *proxy, _unused_ const struct route *route,
                       struct api_request *request) {
    static const char text[] = "Ollama is running";

    http_exchange_begin(request->exchange,
                        (struct http_reply_head){HTTP_OK, "text/plain; charset=utf-8", false});
    return http_exchange_write(request->exchange, text, sizeof(text) - 1);
}

int answer_ollama_version(_unused_ struct proxy *proxy, _unused_ const struct route *route,
                          struct api_request *request) {
    return api_reply(request, HTTP_OK, "{\"version\":\"" OLLAMA_VERSION "\"}");
}

/* Lists */

/* Clients use the digest only to tell models apart, and hashing the weights would take minutes. So
 * it is made from the name, and the file's size and time. */
static void set_digest(cJSON *model, const char *name, struct model_file_facts file) {
    uint64_t state = file.bytes ^ file.modified_usec;
    char digest[65];

    for (const char *c = name; *c; c++)
        state = random_next(&state) + (unsigned char)*c;
    for (size_t i = 0; i < 4; i++)
        (void)snprintf(digest + 16 * i, 17, "%016" PRIx64, random_next(&state));
    json_set_string(model, "digest", digest);
}

static const char *family_of(const struct upstream *upstream) {
    return json_get_string(api_model_facts(upstream->description), "architecture", "");
}

/* What is not known until a worker has loaded the model is left empty. */
static void add_details(const struct upstream *upstream, struct model_file_facts file,
                        cJSON *model) {
    const cJSON *facts = api_model_facts(upstream->description);
    const char *path = upstream->entry->model, *family = family_of(upstream);
    char quantization[MODEL_QUANTIZATION_SIZE], size[32] = "";

    double millions = json_get_double(facts, "n_params", 0) / 1e6;
    if (millions > 0)
        (void)snprintf(size, sizeof(size), "%.1f%c", millions < 1e3 ? millions : millions / 1e3,
                       millions < 1e3 ? 'M' : 'B');

    json_set_string(model, "modified_at", FORMAT_TIMESTAMP(file.modified_usec));
    cJSON *details = json_set_object(model, "details");
    json_set_string(details, "parent_model", "");
    json_set_string(details, "format", path ? "gguf" : "");
    json_set_string(details, "family", family);
    json_set_string(json_set_array(details, "families"), NULL, *family ? family : NULL);
    json_set_string(details, "parameter_size", size);
    json_set_string(details, "quantization_level", model_quantization(path ?: "", quantization));

    /* A client sends no tools unless they are listed, so they are unless a worker has said no. */
    cJSON *capabilities = json_set_array(model, "capabilities");
    json_set_string(capabilities, NULL, "completion");
    json_set_string(capabilities, NULL, cJSON_IsFalse(json_get(facts, "tools")) ? NULL : "tools");
}

static void add_residence(const struct upstream *upstream, cJSON *model) {
    usec_t left_usec = upstream->turn.idle_usec, deadline_usec = upstream_idle_deadline(upstream);

    if (deadline_usec != USEC_INFINITY)
        left_usec = saturating_sub(deadline_usec, now_usec(CLOCK_MONOTONIC));
    json_set_string(model, "expires_at",
                    FORMAT_TIMESTAMP(now_usec(CLOCK_REALTIME) + MIN(left_usec, FAR_FUTURE_USEC)));
    if (upstream->bytes != BYTES_UNKNOWN)
        json_set_u64(model, "size_vram",
                     streq(upstream->options.device ?: "", "cpu") ? 0 : upstream->bytes);
    if (upstream_context_length(upstream) > 0)
        json_set_u64(model, "context_length", upstream_context_length(upstream));
}

/* A name is listed with a tag, because Open WebUI adds one before it looks a model up. */
static void list_model(const struct upstream *upstream, bool as_loaded, cJSON *model) {
    const struct model_entry *entry = upstream->entry;
    _cleanup_free_ char *name =
        text_format("%s%s", entry->name, strchr(entry->name, ':') ? "" : ":latest");
    struct model_file_facts file = model_file_facts(entry->model);
    uint64_t bytes = as_loaded || !entry->model ? upstream->bytes : file.bytes;

    json_set_string(model, "name", name);
    json_set_string(model, "model", name);
    if (bytes != BYTES_UNKNOWN)
        json_set_u64(model, "size", bytes);
    set_digest(model, entry->name, file);
    add_details(upstream, file, model);
    if (as_loaded)
        add_residence(upstream, model);
}

int answer_ollama_list(struct proxy *proxy, const struct route *route,
                       struct api_request *request) {
    _cleanup_json_ cJSON *list = cJSON_CreateObject();
    cJSON *models = json_set_array(list, "models");
    bool only_loaded = route->variant;

    if (!only_loaded)
        upstreams_rescan(proxy->upstreams);
    LIST_FOREACH(struct upstream, upstream, &proxy->upstreams->all, link)
        if (only_loaded ? upstream->state == UPSTREAM_READY : !upstream->removed)
            list_model(upstream, only_loaded, json_set_object(models, NULL));
    return api_reply_json(request, list);
}

static const char *model_name(const struct api_request *request) {
    const char *name = json_get_string(request->json, "model", NULL);

    return isempty(name) ? json_get_string(request->json, "name", "") : name;
}

int answer_ollama_show(struct proxy *proxy, _unused_ const struct route *route,
                       struct api_request *request) {
    const struct upstream *upstream = request_find_upstream(proxy, request, model_name(request));
    _cleanup_json_ cJSON *reply = cJSON_CreateObject();
    char text[160] = "";

    if (!upstream)
        return 0;
    const char *family = *family_of(upstream) ? family_of(upstream) : "model";
    uint64_t context_length = upstream_context_length(upstream);

    add_details(upstream, model_file_facts(upstream->entry->model), reply);
    json_set_string(reply, "template", "");
    cJSON *info = json_set_object(reply, "model_info");
    json_set_string(info, "general.architecture", family);
    if (context_length > 0) {
        (void)snprintf(text, sizeof(text), "%s.context_length", family);
        json_set_u64(info, text, context_length);
        (void)snprintf(text, sizeof(text), "num_ctx %" PRIu64, context_length);
    }
    json_set_string(reply, "parameters", text);
    return api_reply_json(request, reply);
}

/* Some clients pull a model before they use it. A client may not fill this machine's disk, so only
 * a model that is already served counts as pulled. */
int answer_ollama_pull(struct proxy *proxy, _unused_ const struct route *route,
                       struct api_request *request) {
    upstreams_rescan(proxy->upstreams);
    if (!upstreams_find(proxy->upstreams, model_name(request)))
        return api_reply_error(
            request, HTTP_NOT_FOUND, NULL, NULL,
            "model \"%.200s\" not found; download one on the server with berthctl pull OWNER/REPO",
            model_name(request));
    if (cJSON_IsFalse(json_get(request->json, "stream")))
        return api_reply(request, HTTP_OK, "{\"status\":\"success\"}");
    return api_stream(request, NULL, "{\"status\":\"success\"}");
}

int answer_ollama_unsupported(_unused_ struct proxy *proxy, _unused_ const struct route *route,
                              struct api_request *request) {
    return api_reply_error(request, HTTP_NOT_IMPLEMENTED, NULL, NULL,
                           "%s is not offered: the models are those of the server's files",
                           request->exchange->path);
}

int answer_ollama_model(struct proxy *proxy, const struct route *route,
                        struct api_request *request) {
    struct upstream *upstream = request_find_upstream(proxy, request, model_name(request));
    struct ollama_request translated = {0};
    struct error error;

    if (!upstream)
        return 0;
    int r = ollama_translate_request(route->variant, request->json, upstream->entry->name,
                                     &translated, &error);
    _cleanup_json_ cJSON *body = translated.body;
    if (r < 0)
        return api_reject(request, NULL, "%s", error.message);

    bool unloads = !translated.path && translated.has_keep_alive && translated.keep_alive_usec == 0;
    enum proxy_action without_body = unloads ? PROXY_UNLOAD : PROXY_LOAD;
    char *text = json_format(body);
    if (!text)
        return -ENOMEM;
    return proxy_accept(proxy, request,
                        (struct proxy_order){
                            .action = translated.path ? PROXY_FORWARD : without_body,
                            .upstream = upstream,
                            .relay = ollama_relay_new(route->variant,
                                                      *model_name(request) ? model_name(request)
                                                                           : upstream->entry->name,
                                                      unloads),
                            .target = translated.path,
                            .body = text,
                            .body_is_json = true,
                            .streams = translated.streams,
                            .sets_idle = translated.has_keep_alive,
                            .idle_usec = translated.keep_alive_usec,
                        });
}
