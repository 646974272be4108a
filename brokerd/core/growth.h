/* How much host RAM a lease has lately taken, and how far the host's headroom fell meanwhile. */
#pragma once

#include "common/units.h"

#define GROWTH_WINDOW_USEC (5 * USEC_PER_SEC)
#define GROWTH_SAMPLES 13

/* The figures include the lease's borrowers. Each can be BYTES_UNKNOWN. */
struct growth_sample {
    usec_t usec;
    uint64_t headroom_bytes, gtt_bytes, ordinary_bytes;
};

/* Oldest first. A zeroed struct is empty. */
struct growth {
    struct growth_sample samples[GROWTH_SAMPLES];
    size_t n_samples;
};

/* Leaves out a sample that comes too soon after the last, so that those kept span the window. */
void growth_add(struct growth *growth, struct growth_sample sample);
/* Gives the latest sample its figure for ordinary memory, if it still lacks one. */
void growth_complete(struct growth *growth, uint64_t ordinary_bytes);
/* The first sample that was taken at that time or later, or NULL. */
const struct growth_sample *growth_first_since(const struct growth *growth, usec_t since_usec);
