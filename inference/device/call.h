/* The members of a device, and the macros through which every call to its runtime goes.
 * Private to this folder. */
#pragma once

#include <stdatomic.h>

#include "inference/device/info.h"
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
    _Atomic uint64_t charged_bytes; /* what counts against the limit */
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

/* Whether a result says that a kernel went wrong while it ran, and not that a call was refused. */
bool result_is_fault(int result);

/* Turns a runtime's result into 0, or into a negative errno with "cannot ACTION: RESULT". A fault
 * is reported as such, and marks the device. */
int device_check(struct device *device, int result, const char *action, struct error *error);
/* The same for a failure that is known to be no fault, whatever its code. */
int device_refused(const struct device *device, int result, const char *action,
                   struct error *error);
