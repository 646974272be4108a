/* What the real /proc says about who a process belongs to. */
#pragma once

#include "common/buffer.h"
#include "common/process.h"
#include "common/units.h"

/* The PID that was given out last, or 0 if the kernel does not say. */
pid_t procfs_last_pid(void);
/* Now, on the clock of process_id.start_ticks. */
uint64_t procfs_now_ticks(void);
usec_t procfs_age_usec(struct process_id id);

/* Append to an array of PIDs: the processes in (above, up_to], and a process's children. */
int procfs_list(pid_t above, pid_t up_to, pid_t **pids, size_t *n_pids);
int procfs_children(pid_t pid, pid_t **pids, size_t *n_pids);

struct procfs_identity {
    uid_t uid;      /* the real one */
    pid_t own_pid;  /* in its own PID namespace */
    unsigned depth; /* how far that lies below ours */
};

int procfs_identity(pid_t pid, struct procfs_identity *ret);
/* `kind` is "pid" or "mnt". Negative if either cannot be looked at. */
int procfs_same_namespace(pid_t a, pid_t b, const char *kind);

/* Appends /proc/PID/NAME. */
int procfs_read(pid_t pid, const char *name, struct buffer *out);
/* Appends the environment. It waits briefly for that of a process in the middle of an exec. */
int procfs_read_environment(pid_t pid, struct buffer *out);
/* NULL if it is unset. */
const char *procfs_variable(const struct buffer *environment, const char *name);
/* From the "cgroup" file: the path in the unified hierarchy, to free, or NULL. */
char *procfs_unified_cgroup(const struct buffer *cgroups);

/* Its anonymous and shared memory, with each page divided among the processes that map it; or
 * BYTES_UNKNOWN. The kernel walks the page tables for this, which is slow. */
uint64_t procfs_proportional_bytes(pid_t pid);
/* Whether its cgroup is frozen. */
bool procfs_is_frozen(pid_t pid);

int procfs_get_oom_score(struct process_id id, int *ret);
int procfs_set_oom_score(struct process_id id, int score);
