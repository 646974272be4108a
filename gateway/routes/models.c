#include "gateway/routes/models.h"

#include "common/api/models.h"
#include "common/text.h"
#include "gateway/relay/dialects.h"

int answer_health(_unused_ struct proxy *proxy, _unused_ const struct route *route,
                  struct api_request *request) {
    return api_reply(request, HTTP_OK, "{\"status\":\"ok\"}");
}

/* One slot for the whole gateway, in llama-server's shape, which is what drains and dashboards
 * read. */
int answer_slots(struct proxy *proxy, _unused_ const struct route *route,
                 struct api_request *request) {
    const struct upstream *only = upstreams_only(proxy->upstreams);
    _cleanup_json_ cJSON *slots = cJSON_CreateArray();
    cJSON *slot = json_set_object(slots, NULL);

    json_set_int(slot, "id", 0);
    json_set_u64(slot, "n_ctx", (only ? upstream_context_length(only) : 0) ?: BYTES_UNKNOWN);
    json_set_bool(slot, "is_processing", proxy->n_requests > 0);
    json_set_u64(slot, "n_requests", proxy->n_requests);
    return api_reply_json(request, slots);
}

/* llama-server's router has three words for a model's state, and its clients know only those. */
static const char *router_status(const struct upstream *upstream) {
    if (upstream->state == UPSTREAM_READY)
        return "loaded";
    return upstream->state > UPSTREAM_UNLOADED && upstream->state < UPSTREAM_READY ? "loading"
                                                                                   : "unloaded";
}

static void describe_model(const struct upstream *upstream, cJSON *model) {
    const struct model_entry *entry = upstream->entry;
    const cJSON *facts = api_model_facts(upstream->description);
    usec_t modified_usec = model_file_facts(entry->model).modified_usec;

    json_set_string(model, "id", entry->name);
    json_set_string(model, "object", "model");
    json_set_u64(model, "created", modified_usec / USEC_PER_SEC);
    json_set_string(model, "owned_by", "berth");
    cJSON *aliases = json_set_array(model, "aliases");
    for (size_t i = 0; i < entry->aliases.count; i++)
        json_set_string(aliases, NULL, entry->aliases.items[i]);
    json_set_string(json_set_object(model, "status"), "value", router_status(upstream));
    upstream_describe(upstream, json_set_object(model, "berth"));
    if (facts)
        json_set(model, "meta", cJSON_Duplicate(facts, true));
}

int answer_model_list(struct proxy *proxy, _unused_ const struct route *route,
                      struct api_request *request) {
    const struct upstream *only = upstreams_only(proxy->upstreams);
    const cJSON *device = only ? json_get(only->description, "device") : NULL;
    _cleanup_json_ cJSON *list = api_model_list(NULL);

    upstreams_rescan(proxy->upstreams);
    LIST_FOREACH(struct upstream, upstream, &proxy->upstreams->all, link)
        if (!upstream->removed)
            describe_model(upstream, json_set_object(json_get(list, "data"), NULL));
    if (device)
        json_set(list, "device", cJSON_Duplicate(device, true));
    return api_reply_json(request, list);
}

/* The part of the path that the route's * stands for. */
static const char *name_in_path(const struct route *route, const struct api_request *request) {
    return request->exchange->path + strcspn(route->path, "*");
}

int answer_model(struct proxy *proxy, const struct route *route, struct api_request *request) {
    const char *name = name_in_path(route, request);
    const struct upstream *only = upstreams_only(proxy->upstreams);
    _cleanup_json_ cJSON *model = cJSON_CreateObject();

    if (!*name)
        return answer_model_list(proxy, route, request);
    if (only && !streq(name, only->entry->name))
        return api_reply_error(request, HTTP_NOT_FOUND, "model_not_found", "model",
                               "the model \"%s\" is not served here", name);

    const struct upstream *upstream = request_find_upstream(proxy, request, name);
    if (!upstream)
        return 0;
    describe_model(upstream, model);
    return api_reply_json(request, model);
}

int answer_manage(struct proxy *proxy, const struct route *route, struct api_request *request) {
    _cleanup_free_ char *name = request_model_name(request);
    struct upstream *upstream = request_find_upstream(proxy, request, name);

    if (!upstream)
        return 0;
    return proxy_accept(
        proxy, request,
        (struct proxy_order){route->variant, upstream, relay_new_for_dialect(route->dialect)});
}

int answer_log(struct proxy *proxy, const struct route *route, struct api_request *request) {
    const struct upstream *upstream =
        request_find_upstream(proxy, request, name_in_path(route, request));

    if (!upstream)
        return 0;
    http_exchange_begin(request->exchange,
                        (struct http_reply_head){HTTP_OK, "text/plain; charset=utf-8", false});
    return http_exchange_write(request->exchange, buffer_string(&upstream->process.output),
                               upstream->process.output.size);
}
