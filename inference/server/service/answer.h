/* How a route's handler has the server run the model for it.
 *
 * A handler does not wait for the model. It reads the request and returns an answer, whose task the
 * server submits to the scheduler. So several requests can be open at once. */
#pragma once

#include "inference/server/service/service.h"

/* The handler has submitted more tasks itself, and `task` is now one of them that has not ended. */
#define ANSWER_WAITS 2

/* A member of the handler's own state, which CONTAINER_OF() leads back to. */
struct answer {
    struct task *task;
    /* Called when the task has succeeded. Returns 0 if the reply is complete, 1 if `task` is ready
     * to be submitted again, ANSWER_WAITS, or a negative errno. */
    int (*on_task_done)(struct answer *answer);
    void (*free)(struct answer *answer);
    /* Streams a sign of life, in place of the dialect's heartbeat. May be NULL. */
    int (*on_silence)(struct answer *answer);
};

/* Reads a request whose body is parsed. It leaves `ret` alone if it has already replied, or if it
 * fails. A failure that it has not replied to becomes a 500. */
typedef int route_handler(const struct service *service, struct api_request *request,
                          struct answer **ret);
