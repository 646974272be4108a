/* The one list of the API's routes. The worker and the gateway both serve it. */
#pragma once

#include "common/api/request.h"

/* What a route needs the model for. */
enum api_action {
    API_ACTION_NONE,
    API_ACTION_CHAT,
    API_ACTION_SHOW_PROMPT,
    API_ACTION_COMPLETE_TEXT,
    API_ACTION_EMBED,
    API_ACTION_MESSAGE,
    API_ACTION_COUNT_TOKENS,
    API_ACTION_RESPOND,
    API_ACTION_SAVE_CACHE,
};

/* What a server can say about itself without the model. */
struct api_status {
    const cJSON *model_list; /* from api_model_list() */
    size_t n_requests;       /* those that need the model, waiting or being answered */
};

struct api_route {
    const char *method; /* NULL ends a table */
    const char *path;   /* one that ends in a slash also takes everything below it */
    const struct api_dialect *dialect;

    /* Either an action, for which the request joins the queue, or a function that answers at once.
     */
    enum api_action action;
    int (*answer)(struct api_request *request, const struct api_status *status);
    bool is_public; /* needs no key */
    bool can_stream;
};

extern const struct api_route api_routes[];

/* The route for the method and path. Failing that, a route for the path with another method, which
 * api_route_takes() tells apart; else NULL. */
const struct api_route *api_route_find(const struct api_route *routes, const char *method,
                                       const char *path);
/* A route for GET takes HEAD too. */
bool api_route_takes(const struct api_route *route, const char *method);
