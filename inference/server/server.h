/* The worker's server. HTTP runs on a thread of its own, so /health and /slots are answered, and
 * replies are sent, while the caller's thread is in a long step of the model. */
#pragma once

#include "common/api/server.h"
#include "inference/server/service/service.h"

/* Takes the listener's socket and starts to accept requests. The key is borrowed. */
int server_start(const struct service *service, struct http_listener *listener, const char *key,
                 struct api_server **ret, struct error *error);
/* Runs the model for those requests. Returns -EIO once the device has faulted, or -ESTALE once the
 * model's file has changed. In that case it leaves the open requests unanswered. */
int server_run(const struct service *service, struct api_server *server, struct error *error);
