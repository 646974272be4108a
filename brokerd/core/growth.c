#include "brokerd/core/growth.h"

#include "common/array.h"

#define SPACING_USEC (GROWTH_WINDOW_USEC / (GROWTH_SAMPLES - 1))

void growth_add(struct growth *growth, struct growth_sample sample) {
    if (growth->n_samples > 0 &&
        sample.usec < growth->samples[growth->n_samples - 1].usec + SPACING_USEC)
        return;

    if (growth->n_samples == GROWTH_SAMPLES)
        ARRAY_REMOVE(growth->samples, growth->n_samples, 0);
    growth->samples[growth->n_samples++] = sample;
}

void growth_complete(struct growth *growth, uint64_t ordinary_bytes) {
    if (growth->n_samples > 0 &&
        growth->samples[growth->n_samples - 1].ordinary_bytes == BYTES_UNKNOWN)
        growth->samples[growth->n_samples - 1].ordinary_bytes = ordinary_bytes;
}

const struct growth_sample *growth_first_since(const struct growth *growth, usec_t since_usec) {
    for (size_t i = 0; i < growth->n_samples; i++)
        if (growth->samples[i].usec >= since_usec)
            return &growth->samples[i];
    return NULL;
}
