/* The two ways to start a worker. Each returns the broker's end of its channel. */
#pragma once

#include "brokerd/core/lease.h"
#include "common/json.h"

/* The groups that give access to GPUs. The name service can block, so they are looked up once. */
struct gpu_groups {
    gid_t ids[2];
    size_t count;
};

struct gpu_groups spawn_find_gpu_groups(void);

/* As a child with no capabilities. For another user's lease, root's child runs as nobody. */
int spawn_child(const struct lease *lease, const struct gpu_groups *groups, pid_t *ret_pid,
                struct error *error);

/* By connecting to a socket for which the service manager starts one. */
int spawn_activated(const char *socket_path, struct error *error);

/* Adds the GPU runtime's and the worker's settings in the broker's environment to the `env` of a
 * `start` message, because a worker that the service manager starts inherits nothing. Variables
 * that `env` already has, such as the lease's device filters, are kept. */
void spawn_add_runtime_settings(cJSON *env);
