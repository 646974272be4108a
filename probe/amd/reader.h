/* Reads AMD cards, through sysfs and /proc. */
#pragma once

#include "probe/vendor.h"

extern const struct vendor_ops amd_ops;
