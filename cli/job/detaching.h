/* Recognises commands that only pass the real job to a server, such as tmux's, docker's or systemd.
 * The job then runs with no lease. Or the server starts under the lease, and all that it ever runs
 * becomes a member, which `berthctl stop` would kill. */
#pragma once

#include <stdbool.h>

/* Logs the form that works, and returns -EINVAL, for a command that would return while its job runs
 * on. One that stays until the job ends gets only a warning. */
int detaching_check(char *const *words, bool names_container);
