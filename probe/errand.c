#include "probe/errand.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

struct errand {
    const struct errand_type *type;
    sem_t finished;
    atomic_bool one_side_left; /* whichever of the thread and its caller leaves last frees this */
    max_align_t data[];
};

static void drop_data(const struct errand_type *type, void *data) {
    if (type->done)
        type->done(data);
}

struct errand *errand_free(struct errand *errand) {
    if (errand && atomic_exchange(&errand->one_side_left, true)) {
        drop_data(errand->type, errand->data);
        free(errand);
    }
    return NULL;
}

static void *run(void *userdata) {
    struct errand *errand = userdata;

    errand->type->run(errand->data);
    (void)sem_post(&errand->finished);
    return errand_free(errand);
}

int errand_start(const struct errand_type *type, void *data, struct errand **ret) {
    struct errand *errand = calloc(1, sizeof(*errand) + type->data_size);
    pthread_t thread;
    int r = -ENOMEM;

    if (errand) {
        errand->type = type;
        memcpy(errand->data, data, type->data_size);
        (void)sem_init(&errand->finished, false, 0);
        r = -pthread_create(&thread, NULL, run, errand);
    }
    if (r != 0) {
        drop_data(type, data);
        free(errand);
        return r;
    }

    (void)pthread_detach(thread);
    *ret = errand;
    return 0;
}

void *errand_wait(struct errand *errand, usec_t deadline_usec) {
    const struct timespec deadline = {
        .tv_sec = (time_t)(deadline_usec / USEC_PER_SEC),
        .tv_nsec = (long)(deadline_usec % USEC_PER_SEC * 1000),
    };

    if (TEMP_FAILURE_RETRY(sem_clockwait(&errand->finished, CLOCK_MONOTONIC, &deadline)) < 0)
        return NULL;
    (void)sem_post(&errand->finished); /* for the next wait */
    return errand->data;
}
