/* The routes whose requests go to an engine unchanged. */
#pragma once

#include "gateway/routes/route.h"

enum pass_variant {
    PASS_PLAIN,
    PASS_STREAMABLE, /* with "stream": true, the reply is the dialect's events */
};

route_answerer answer_by_model;
route_answerer answer_if_loaded;
route_answerer answer_token_count;
route_answerer answer_upstream; /* /upstream/NAME/... */
