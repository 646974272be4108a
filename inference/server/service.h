/* A loaded model behind the OpenAI API. */
#pragma once

#include "common/api/server.h"
#include "inference/chat/chat.h"
#include "inference/sample/sampler.h"
#include "inference/scheduler/scheduler.h"

/* The caller owns all of it. With no model, only `device` is set. */
struct service {
    const struct device *device; /* NULL for the CPU */
    char *model_id;
    struct gguf *gguf;
    struct model *model;
    struct tokenizer *tokenizer;
    struct chat *chat;
    struct engine *engine;
    struct scheduler *scheduler;

    /* Set by service_start(). */
    struct api_server *server;
    cJSON *model_list;
    struct error failure; /* the last task's */
};

/* Starts taking requests. The key is borrowed. */
int service_start(struct service *service, struct http_listener *listener, const char *key,
                  struct error *error);
/* Answers them on this thread, one at a time. Returns only once the device has faulted. */
int service_run(struct service *service, struct error *error);
void service_stop(struct service *service);
