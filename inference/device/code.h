/* Picks the embedded GPU code that fits a device, and loads it. Private to this folder. */
#pragma once

#include "inference/device/call.h"

/* The targets that were compiled in, separated by spaces. Empty if there is none. */
const char *code_targets(enum device_kind kind);

bool code_fits(const struct device_info *info);

/* Call this only if code_fits(). */
int code_load(struct device *device, struct error *error);
void code_unload(struct device *device);

/* Writes the GPU's target, the compiled ones and a remedy into `error`. Returns -ENOEXEC. */
int code_missing(const struct device_info *info, struct error *error);
