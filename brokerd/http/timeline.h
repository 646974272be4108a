/* The past of each pool and of host headroom, so that the dashboard opens with a chart. It is kept
 * in memory: every sample for an hour, and the worst of each longer period for a day and a week. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

#define TIMELINE_PERIOD_USEC (2 * USEC_PER_SEC)
#define TIMELINE_SAMPLES_MAX 1800

enum timeline_span {
    TIMELINE_HOUR,
    TIMELINE_DAY,
    TIMELINE_WEEK,
    N_TIMELINE_SPANS,
};

/* A ring of samples, kept as JSON text: it is smaller than a tree, and ready to send. */
struct timeline_ring {
    struct timeline_sample {
        double at; /* seconds since the epoch */
        char *json;
    } samples[TIMELINE_SAMPLES_MAX];
    size_t newest;
};

/* A zeroed struct is empty. */
struct timeline {
    struct timeline_ring rings[N_TIMELINE_SPANS];
};

int timeline_span_from_string(const char *name); /* or -EINVAL */

void timeline_done(struct timeline *timeline);
int timeline_add(struct timeline *timeline, double at, const cJSON *status);
/* Writes {"now": ..., "period": ..., "samples": [...]} with those taken after `since`. */
void timeline_write(struct buffer *out, const struct timeline *timeline, enum timeline_span span,
                    double since, double now);
