/* Translates a request in Ollama's API into one in OpenAI's, which every engine takes. */
#pragma once

#include "common/error.h"
#include "gateway/ollama/dialect.h"

struct ollama_request {
    const char *path; /* for the engine; NULL if the request only loads or unloads the model */
    cJSON *body;      /* the caller's to delete, also after an error */
    bool streams;
    bool has_keep_alive;
    usec_t keep_alive_usec;
};

/* Fills a zeroed struct. `model` is the name that the engine knows. */
int ollama_translate_request(enum ollama_route route, const cJSON *request, const char *model,
                             struct ollama_request *ret, struct error *error);
