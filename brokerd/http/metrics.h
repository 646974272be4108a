/* The status object and the times of finished leases, in Prometheus's text format. No metric has a
 * label for each lease, so the number of series stays fixed. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

#define HISTOGRAM_BUCKETS 12

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS]; /* cumulative */
    uint64_t count;
    double sum_seconds;
};

/* A zeroed struct has seen no lease. */
struct lease_times {
    struct histogram waited, held, release;
};

void lease_times_observe(struct lease_times *times, const cJSON *record);

void metrics_write(struct buffer *out, const cJSON *status, const struct lease_times *times);
