/* A device's insides, and the one way to call its runtime. Private to this folder. */
#pragma once

#include <stdatomic.h>

#include "inference/device/handle.h"
#include "inference/device/limit.h"
#include "inference/device/runtime.h"
#include "inference/device/watchdog.h"

struct device {
    const struct runtime *runtime;
    struct runtime_calls calls;
    void *library;
    struct watchdog *watchdog;

    int id;
    bool attached;
    union runtime_current current;
    struct device_info info;

    void **modules;
    size_t n_modules;

    struct memory_limit limit;
    _Atomic uint64_t charged_bytes; /* against the limit */
    atomic_bool took_managed, faulted;
    void (*on_managed)(void *userdata);
    void *userdata;
};

/* Yields the result of `call`, made with the device current and under its watchdog. */
#define DEVICE_RUN(device, call)                                                          \
    ({                                                                                    \
        union runtime_current previous_;                                                  \
        int result_ = device_enter((device), &previous_);                                 \
        result_ != RESULT_SUCCESS ? result_ : device_leave((device), &previous_, (call)); \
    })
/* The same for a member of struct runtime_calls. */
#define DEVICE_CALL(device, function, ...) DEVICE_RUN(device, (device)->calls.function(__VA_ARGS__))

int device_enter(struct device *device, union runtime_current *ret_previous);
int device_leave(struct device *device, const union runtime_current *previous, int result);

/* Turns a runtime's result into 0, or a negative errno with "cannot ACTION: RESULT". */
int device_check(const struct device *device, int result, const char *action, struct error *error);
