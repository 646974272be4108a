#include "probe/sys/background-call.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

struct background_call {
    const struct background_call_type *type;
    sem_t finished;
    atomic_bool one_side_left; /* whichever of the thread and its caller leaves last frees this */
    max_align_t data[];
};

static void drop_data(const struct background_call_type *type, void *data) {
    if (type->done)
        type->done(data);
}

struct background_call *background_call_free(struct background_call *call) {
    if (call && atomic_exchange(&call->one_side_left, true)) {
        drop_data(call->type, call->data);
        free(call);
    }
    return NULL;
}

static void *run(void *userdata) {
    struct background_call *call = userdata;

    call->type->run(call->data);
    (void)sem_post(&call->finished);
    return background_call_free(call);
}

int background_call_start(const struct background_call_type *type, void *data,
                          struct background_call **ret) {
    struct background_call *call = calloc(1, sizeof(*call) + type->data_size);
    pthread_t thread;
    int r = -ENOMEM;

    if (call) {
        call->type = type;
        memcpy(call->data, data, type->data_size);
        (void)sem_init(&call->finished, false, 0);
        r = -pthread_create(&thread, NULL, run, call);
    }
    if (r != 0) {
        drop_data(type, data);
        free(call);
        return r;
    }

    (void)pthread_detach(thread);
    *ret = call;
    return 0;
}

void *background_call_wait(struct background_call *call, usec_t deadline_usec) {
    const struct timespec deadline = {
        .tv_sec = (time_t)(deadline_usec / USEC_PER_SEC),
        .tv_nsec = (long)(deadline_usec % USEC_PER_SEC * 1000),
    };

    if (TEMP_FAILURE_RETRY(sem_clockwait(&call->finished, CLOCK_MONOTONIC, &deadline)) < 0)
        return NULL;
    (void)sem_post(&call->finished); /* for the next wait */
    return call->data;
}
