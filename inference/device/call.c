#include "inference/device/call.h"

/* The results of a kernel that went wrong while it ran, as against a call that was refused. */
static bool result_is_fault(int result) {
    return result >= RESULT_ILLEGAL_ADDRESS && result <= RESULT_LAUNCH_FAILURE &&
           result != RESULT_OUT_OF_RESOURCES;
}

int device_enter(struct device *device, union runtime_current *ret_previous) {
    int result;

    watchdog_enter(device->watchdog);
    result = device->runtime->bind(&device->calls, device->current, ret_previous);
    if (result != RESULT_SUCCESS)
        watchdog_leave(device->watchdog);
    return result;
}

int device_leave(struct device *device, const union runtime_current *previous, int result) {
    union runtime_current ours;

    (void)device->runtime->bind(&device->calls, *previous, &ours);
    watchdog_leave(device->watchdog);
    if (result_is_fault(result))
        device->faulted = true;
    return result;
}

int device_check(const struct device *device, int result, const char *action, struct error *error) {
    const char *name;

    if (result == RESULT_SUCCESS)
        return 0;

    name = device->runtime->result_name(&device->calls, result) ?: "unknown error";
    if (result_is_fault(result))
        return error_set(error, EIO, "the GPU faulted: %s (%d)", name, result);
    return error_set(error, result == RESULT_OUT_OF_MEMORY ? ENOMEM : EIO, "cannot %s: %s (%d)",
                     action, name, result);
}

const struct device_info *device_info(const struct device *device) {
    return &device->info;
}

bool device_has_faulted(const struct device *device) {
    return device->faulted;
}
