/* Checks a GPU: each kernel against the CPU's version of its operation, unified memory, and whole
 * runs of a model. */
#pragma once

#include "inference/device/device.h"
#include "inference/model/model.h"
#include "inference/selftest/check.h"

struct selftest_options {
    bool quick;                /* only what takes a few milliseconds */
    const char *only;          /* optional: just the checks whose names contain this */
    const struct model *model; /* optional: a model to compare as well */

    /* Optional. Called as each check ends. */
    void (*on_check)(const struct check *check, void *userdata);
    void *userdata;
};

/* Returns 0 if checks ran and none failed. Else -EIO and the first failure, or -ENOENT if none
 * ran. It stops early only if the device faults. */
int selftest_run(struct device *device, const struct selftest_options *options,
                 struct error *error);
