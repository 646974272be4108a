/* With BERTH_CGROUP=1, a job runs in a cgroup of its own below berthctl's, where cgroup v2 lets
 * this user make one. It marks the job's processes however they daemonise and whoever dies.
 *
 * It is off by default because that cgroup can have no controllers. systemd-oomd then skips the
 * whole branch, the caller's terminal included, and a runtime that reads its resource limits from
 * its own cgroup finds none. */
#pragma once

#include <sys/types.h>

/* As fork(). The parent gets the cgroup's folder, to remove and free, or NULL if none was made. */
pid_t cgroup_fork(char **ret_path);
