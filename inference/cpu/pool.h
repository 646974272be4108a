/* Threads that share out loops as short as a few microseconds. */
#pragma once

#include "common/macro.h"

#define POOL_THREADS_MAX 256

struct pool;

/* The caller counts as one of the threads. The others block every signal that they can. */
int pool_new(unsigned n_threads, struct pool **ret);
void pool_free(struct pool *pool);
DEFINE_CLEANUP(struct pool *, pool_free);

typedef void pool_task(const void *job, size_t begin, size_t end);

/* Calls `task` on ranges that together cover 0 to n_items, and returns when all are done. It never
 * waits for a thread that has taken no range, so a busy machine slows it no more than it must. */
void pool_run(struct pool *pool, pool_task *task, const void *job, size_t n_items);

/* The cores that this process may use. Two threads of one core count once: they would only
 * compete for its arithmetic units. */
unsigned pool_default_threads(void);
