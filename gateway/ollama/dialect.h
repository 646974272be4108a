/* Ollama's way to word an error and to frame a stream: one JSON object a line. */
#pragma once

#include "common/api/dialect.h"

extern const struct api_dialect api_dialect_ollama;

/* Which of Ollama's routes a request came to. Each has its own shape of request and reply. */
enum ollama_route {
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    OLLAMA_EMBED,
    OLLAMA_EMBEDDINGS, /* the older route, for one text */
};
