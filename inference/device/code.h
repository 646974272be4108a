/* Picks the embedded GPU code that fits a device, and loads it. Private to this folder. */
#pragma once

#include "inference/device/call.h"

/* The targets that were compiled in, between spaces. Empty if there is none. */
const char *code_targets(enum device_kind kind);

bool code_fits(const struct device_info *info);

/* For a device that the code fits. */
int code_load(struct device *device, struct error *error);
void code_unload(struct device *device);

/* Says in `error` what was found, what was built, and the ways out. Returns -ENOEXEC. */
int code_missing(const struct device_info *info, struct error *error);
