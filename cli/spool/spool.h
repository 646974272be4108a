/* The spool holds one user's submitted jobs. It is $XDG_STATE_HOME/berthctl/jobs, with a folder for
 * each job that is named by the job's id, a number. */
#pragma once

#include "common/error.h"

/* Returns its descriptor. Without `create`, -ENOENT if the user has never submitted a job. */
int spool_open(bool create, struct error *error);

/* The numbers that follow `prefix` in the names in a folder, in rising order. */
int spool_list_numbers(int folder_fd, const char *prefix, uint64_t **ret, size_t *ret_n);

/* Makes the folder for a new id, which is higher than any other. */
int spool_add(int spool_fd, uint64_t *ret_id);
int spool_open_folder(int spool_fd, uint64_t id);
void spool_remove(int spool_fd, uint64_t id);
