/* The vendors whose cards Berth can read. */
#pragma once

#include "probe/amd/reader.h"
#include "probe/nvidia/reader.h"

static inline const struct vendor_ops *vendor_ops(enum vendor vendor) {
    return vendor == VENDOR_AMD ? &amd_ops : &nvidia_ops;
}
