#include "gateway/routes/route.h"

#include "common/http/multipart.h"
#include "common/http/url.h"
#include "common/text.h"

#define NAMES_SHOWN_MAX_BYTES 400

char *request_model_name(const struct api_request *request) {
    const struct http_exchange *exchange = request->exchange;
    const char *name = json_get_string(request->json, "model", NULL);

    if (!isempty(name))
        return strdup(name);
    return multipart_field(http_exchange_header(exchange, "Content-Type"), &exchange->body, "model")
               ?: url_parameter(exchange->target, "model");
}

struct upstream *request_find_upstream(struct proxy *proxy, struct api_request *request,
                                       const char *name) {
    struct upstreams *upstreams = proxy->upstreams;
    _cleanup_buffer_ struct buffer names = {0};

    struct upstream *found = upstreams_find(upstreams, name);
    if (!found && !isempty(name)) {
        upstreams_rescan(upstreams);
        found = upstreams_find(upstreams, name);
    }
    if (found)
        return found;

    LIST_FOREACH(struct upstream, upstream, &upstreams->all, link)
        if (!upstream->removed && names.size < NAMES_SHOWN_MAX_BYTES)
            buffer_printf(&names, "%s%s", names.size > 0 ? ", " : "", upstream->entry->name);
    if (isempty(name))
        (void)api_reject(request, "model", "the request names no model; the models are: %s",
                         buffer_string(&names));
    else
        (void)api_reply_error(request, HTTP_NOT_FOUND, "model_not_found", "model",
                              "model \"%.200s\" not found; the models are: %s", name,
                              buffer_string(&names));
    return NULL;
}
