/* The list of models that a server gives for GET /v1/models. */
#pragma once

#include "common/json.h"

/* The name that clients know a model by: its file's, less ".gguf" and any part number. */
char *api_model_id(const char *path);

/* A list of one model, or of none if `id` is NULL. */
cJSON *api_model_list(const char *id);
/* The list's entry for a model, or NULL. */
const cJSON *api_model_find(const cJSON *list, const char *id);
/* The `meta` object that a worker adds to the first model, or NULL. */
const cJSON *api_model_facts(const cJSON *list);
