#include "inference/device/handle.h"

#include "inference/device/call.h"

const struct device_info *device_info(const struct device *device) {
    return &device->info;
}

bool device_has_faulted(const struct device *device) {
    return device->faulted;
}
