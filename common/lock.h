/* Holding a mutex until the end of a block. */
#pragma once

#include <pthread.h>

#include "common/macro.h"

static inline pthread_mutex_t *lock_acquire(pthread_mutex_t *mutex) {
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void lock_release(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

#define LOCKED(mutex)                \
    _unused_ _cleanup_(lock_release) \
    pthread_mutex_t *locked_ = lock_acquire(mutex)
