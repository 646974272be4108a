/* A cgroup of the job's own, below berthctl's, where cgroup v2 lets this user make one. It has no
 * controllers. It only marks the job's processes, however they daemonise and whoever dies. */
#pragma once

#include <sys/types.h>

/* As fork(). The parent gets the cgroup's folder, to remove and free, or NULL if none could be had
 * or $BERTH_CGROUP is 0. */
pid_t cgroup_fork(char **ret_path);
