/* One route of the gateway's port, and what every route's handler needs. */
#pragma once

#include "gateway/proxy/proxy.h"

enum route_body {
    ROUTE_BODY_NONE,
    ROUTE_BODY_JSON,   /* it is parsed into the request's `json` first */
    ROUTE_BODY_UPLOAD, /* the same, unless it is a multipart form, which may be larger */
    ROUTE_BODY_ANY,
};

struct route;

/* Either replies, or hands the request to the proxy. */
typedef int route_answerer(struct proxy *proxy, const struct route *route,
                           struct api_request *request);

struct route {
    const char *method; /* NULL for any */
    const char *path;   /* a pattern, in which * also matches slashes */
    const struct api_dialect *dialect;
    route_answerer *answer;
    enum route_body body;
    int variant; /* for a handler that serves several routes */
    bool is_public;
};

/* The model that the request names in its JSON, its form or its query, for the caller to free. */
char *request_model_name(const struct api_request *request);
/* That model's upstream. If there is none, this replies with the error and returns NULL. */
struct upstream *request_find_upstream(struct proxy *proxy, struct api_request *request,
                                       const char *name);
