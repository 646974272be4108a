/* AMD's chips, as far as they can be told apart without asking the card. */
#pragma once

#include "common/macro.h"

/* A graphics core's version and KFD's gfx_target_version are both written this way. They are two
 * different numbers: core 11.0.1 is gfx1103, and core 11.0.3 is gfx1101. */
#define AMD_VERSION(major, minor, step) ((major) * 10000 + (minor) * 100 + (step))

struct amd_chip {
    unsigned core, target;
    bool apu;
    const char *name;
    uint16_t device_ids[8]; /* never complete: the driver binds newer chips by their class */
};

/* Looks the chip up by the first argument that is not 0. NULL if the chip is not listed. */
const struct amd_chip *amd_chip_find(unsigned core, unsigned target, unsigned device_id);

/* "gfx1151" */
void amd_target_format(unsigned target, char *out, size_t capacity);
/* Whether Berth schedules such a chip by default. */
bool amd_target_is_supported(unsigned target);
