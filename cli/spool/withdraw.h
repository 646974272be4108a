/* What `stop` and `cancel` do to submitted jobs. The broker knows only those that are in its queue.
 */
#pragma once

#include "common/json.h"

/* Cancels the user's jobs that the broker does not know, and that have `word` for their id, or for
 * their name if they belong to the broker at `socket_path`. Appends their ids to `cancelled`.
 *
 * If `word` is the id of a job that is queued or running, its lease and its broker are returned
 * instead, for the caller to free. */
int spool_withdraw(const char *word, const char *socket_path, cJSON *cancelled, char **ret_lease,
                   char **ret_socket_path);
