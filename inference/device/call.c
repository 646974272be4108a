#include "inference/device/call.h"

bool result_is_fault(int result) {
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
    return result;
}

static const char *result_name(const struct device *device, int result) {
    return device->runtime->result_name(&device->calls, result) ?: "unknown error";
}

int device_refused(const struct device *device, int result, const char *action,
                   struct error *error) {
    return error_set(error, result == RESULT_OUT_OF_MEMORY ? ENOMEM : EIO, "cannot %s: %s (%d)",
                     action, result_name(device, result), result);
}

int device_check(struct device *device, int result, const char *action, struct error *error) {
    if (result == RESULT_SUCCESS)
        return 0;
    if (!result_is_fault(result))
        return device_refused(device, result, action, error);

    device->faulted = true;
    return error_set(error, EIO, "the GPU faulted: %s (%d)", result_name(device, result), result);
}
