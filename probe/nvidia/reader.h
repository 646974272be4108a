/* Reads NVIDIA cards, through NVML. */
#pragma once

#include "probe/vendor.h"

extern const struct vendor_ops nvidia_ops;
