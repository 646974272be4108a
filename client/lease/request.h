/* From options to the `acquire` message, and from `granted` to a job's environment. */
#pragma once

#include "client/lease/options.h"

/* `job` may be NULL. `worker_host_bytes` is what the worker adds to the need for host RAM. */
cJSON *request_new(const struct lease_options *options, char *const *job,
                   uint64_t worker_host_bytes);

/* Adds the item, or replaces the one of that key. NULL only removes. */
void request_replace(cJSON *request, const char *key, cJSON *item);

/* Adds to the grant's `env` what only the client knows, and the worker's endpoint. */
void grant_complete_environment(cJSON *grant, const char *socket_path);

/* Appends the word so that a POSIX shell reads it back unchanged. */
void shell_quote(struct buffer *out, const char *word);
