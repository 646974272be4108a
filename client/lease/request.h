/* From options to the `acquire` message, and from `granted` to a job's environment. */
#pragma once

#include "client/lease/estimate.h"
#include "common/buffer.h"
#include "common/protocol.h"

/* `job` may be NULL. */
cJSON *request_new(const struct lease_options *options, char *const *job);

/* For each kind of card, adds what the worker will take to the host RAM that the options state, and
 * makes it a sharer's VRAM budget if they state none. Replaces any earlier estimate. */
void request_set_estimate(cJSON *request, const struct host_estimate *estimate);

/* Adds the item, or replaces the one of that key. NULL only removes. */
void request_replace(cJSON *request, const char *key, cJSON *item);

/* Adds to the grant's `env` what only the client knows, and the worker's endpoint. */
void grant_complete_environment(cJSON *grant, const char *socket_path);

/* Appends the word so that a POSIX shell reads it back unchanged. */
void shell_quote(struct buffer *out, const char *word);
