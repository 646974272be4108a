#include "gateway/routes/pass.h"

#include <limits.h>

#include "common/http/url.h"
#include "common/text.h"
#include "gateway/relay/dialects.h"

/* Text takes about four bytes for a token, and code fewer. A client that is told too many only
 * shortens its conversation a little early. */
#define BYTES_PER_TOKEN 3

static int pass_on(struct proxy *proxy, const struct route *route, struct api_request *request,
                   struct upstream *upstream) {
    return proxy_accept(
        proxy, request,
        (struct proxy_order){
            .upstream = upstream,
            .relay = relay_new_for_dialect(route->dialect),
            .target = request->exchange->target,
            .body_is_json = request->json,
            .streams = route->variant == PASS_STREAMABLE && json_get_bool(request->json, "stream"),
        });
}

int answer_by_model(struct proxy *proxy, const struct route *route, struct api_request *request) {
    _cleanup_free_ char *name = request_model_name(request);
    struct upstream *upstream = request_find_upstream(proxy, request, name);

    return upstream ? pass_on(proxy, route, request, upstream) : 0;
}

/* For a route that monitors poll. A poll must not load a model. */
int answer_if_loaded(struct proxy *proxy, const struct route *route, struct api_request *request) {
    _cleanup_free_ char *name = request_model_name(request);
    if (!name)
        return api_reply_error(request, HTTP_NOT_FOUND, "unknown_url", NULL, "%s needs ?model=NAME",
                               route->path);

    struct upstream *upstream = request_find_upstream(proxy, request, name);
    if (upstream && !upstream_takes_request(upstream))
        return api_reply_error(request, HTTP_UNAVAILABLE, "not_loaded", NULL,
                               "%s is not loaded, or is busy", upstream->entry->name);
    return upstream ? pass_on(proxy, route, request, upstream) : 0;
}

/* Coding agents count tokens all the time, and that must neither load a model nor wait for one. */
int answer_token_count(struct proxy *proxy, const struct route *route,
                       struct api_request *request) {
    _cleanup_free_ char *name = request_model_name(request);
    struct upstream *upstream = request_find_upstream(proxy, request, name);

    if (!upstream)
        return 0;
    if (upstream_takes_request(upstream))
        return pass_on(proxy, route, request, upstream);

    _cleanup_json_ cJSON *reply = cJSON_CreateObject();
    json_set_u64(reply, "input_tokens",
                 DIV_ROUND_UP(request->exchange->body.size, BYTES_PER_TOKEN));
    json_set_bool(reply, "estimated", true);
    return api_reply_json(request, reply);
}

/* A model's name may hold slashes too, so each slash is tried as its end. */
static const char *find_end_of_name(const struct upstreams *upstreams, const char *name) {
    const char *first = name + strcspn(name, "/?");

    for (const char *end = first; *end == '/' && end - name < PATH_MAX;
         end += 1 + strcspn(end + 1, "/?")) {
        _cleanup_free_ char *decoded = url_decode(name, (size_t)(end - name));
        const struct upstream *upstream = decoded ? upstreams_find(upstreams, decoded) : NULL;

        if (upstream && (!upstreams->catalog.only_model || streq(decoded, upstream->entry->name)))
            return end;
    }
    return first;
}

int answer_upstream(struct proxy *proxy, const struct route *route, struct api_request *request) {
    const char *start = startswith(request->exchange->target, "/upstream/") ?: "";
    const char *rest = find_end_of_name(proxy->upstreams, start);
    _cleanup_free_ char *name = url_decode(start, (size_t)(rest - start));

    if (http_exchange_header(request->exchange, "Sec-WebSocket-Key"))
        return api_reply_error(request, HTTP_NOT_IMPLEMENTED, NULL, NULL,
                               "WebSockets are not passed on");

    struct upstream *upstream = request_find_upstream(proxy, request, name);
    if (!upstream)
        return 0;
    return proxy_accept(proxy, request,
                        (struct proxy_order){
                            .upstream = upstream,
                            .relay = relay_new_for_dialect(route->dialect),
                            .target = *rest == '/' ? rest : "/",
                            .is_opaque = true,
                        });
}
