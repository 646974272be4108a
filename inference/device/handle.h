/* An open device, as its users see it. device.h opens and frees one. */
#pragma once

#include "common/error.h"
#include "inference/device/info.h"

struct device;

const struct device_info *device_info(const struct device *device);

/* Whether a kernel has faulted or the runtime has refused managed memory. The process cannot go on
 * using such a device. */
bool device_has_faulted(const struct device *device);
