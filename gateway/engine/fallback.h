/* llama-server runs the GGUF files that the worker cannot. */
#pragma once

#include "client/lease/options.h"
#include "gateway/catalog/entry.h"

/* Fills two empty lists. `options` say how the worker would have run the model, and `key` is what
 * the server will ask of its clients. Fails if llama-server is not installed, or if the model is no
 * GGUF file at all. */
int fallback_command(const struct model_entry *entry, const struct lease_options *options,
                     const char *key, struct words *command, struct words *environment);
