/* The recent past of each pool and of host headroom, so that the dashboard opens with a chart. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

#define TIMELINE_PERIOD_USEC (2 * USEC_PER_SEC)
#define TIMELINE_SAMPLES 1800 /* an hour */

/* A ring of samples, kept as JSON text: it is smaller than a tree, and ready to send. A zeroed
 * struct is empty. */
struct timeline {
    struct timeline_sample {
        double at; /* seconds since the epoch */
        char *json;
    } samples[TIMELINE_SAMPLES];
    size_t oldest;
};

void timeline_done(struct timeline *timeline);
int timeline_add(struct timeline *timeline, double at, const cJSON *status);
/* Writes {"now": ..., "samples": [...]} with those taken after `since`. */
void timeline_write(struct buffer *out, const struct timeline *timeline, double since, double now);
