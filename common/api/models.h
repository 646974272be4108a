/* What a server says about its model. The worker and `berthctl serve` give the same answers. */
#pragma once

#include "common/api/server.h"

/* The name that clients know a model by: its file's, less ".gguf" and any part number. */
char *api_model_id(const char *path);

/* The answer to GET /v1/models. It lists no model if `id` is NULL. */
cJSON *api_model_list(const char *id);
/* The `meta` object that a worker adds to its model, or NULL. */
const cJSON *api_model_facts(const cJSON *list);

/* Answers /v1/models or /v1/models/ID from such a list. */
int api_reply_models(struct api_request *request, const cJSON *list);
int api_reply_health(struct api_request *request, void *userdata);
/* One slot, in llama-server's shape, which is what drains and dashboards read. */
int api_reply_slots(struct api_request *request, const cJSON *list);
