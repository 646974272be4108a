/* Translates an engine's reply in OpenAI's API into one in Ollama's. */
#pragma once

#include "gateway/ollama/dialect.h"
#include "gateway/relay/relay.h"

/* `model` is the name that the client used. `unloads` is for a request that only does that. */
struct relay *ollama_relay_new(enum ollama_route route, const char *model, bool unloads);
