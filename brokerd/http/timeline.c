#include "brokerd/http/timeline.h"

#include <math.h>

#include "common/text.h"

static const char *const span_names[] = {
    [TIMELINE_HOUR] = "hour",
    [TIMELINE_DAY] = "day",
    [TIMELINE_WEEK] = "week",
};

static const struct {
    unsigned period_seconds;
    size_t n_samples;
} spans[N_TIMELINE_SPANS] = {
    [TIMELINE_HOUR] = {TIMELINE_PERIOD_USEC / USEC_PER_SEC, TIMELINE_SAMPLES_MAX},
    [TIMELINE_DAY] = {120, 720},
    [TIMELINE_WEEK] = {900, 672},
};

int timeline_span_from_string(const char *name) {
    return TEXT_LOOKUP(span_names, name);
}

void timeline_done(struct timeline *timeline) {
    for (size_t span = 0; span < N_TIMELINE_SPANS; span++)
        for (size_t i = 0; i < spans[span].n_samples; i++)
            free(TAKE_PTR(timeline->rings[span].samples[i].json));
}

static void copy_figure(cJSON *to, const cJSON *from, const char *key) {
    json_set_u64(to, key, json_get_u64(from, key, BYTES_UNKNOWN));
}

/* While memory is on its way back a card's own baseline includes it. The line worth drawing is the
 * one that it has to return to, which is the lease's. */
static const cJSON *baseline_source(const cJSON *status, const cJSON *gpu) {
    const cJSON *lease;

    cJSON_ArrayForEach(lease, json_get(status, "leases"))
        if (streq(json_get_string(lease, "card", ""), json_get_string(gpu, "card", "")))
            return lease;
    return gpu;
}

/* Unknown is BYTES_UNKNOWN, and loses to any figure. */
static void set_worst(cJSON *to, const cJSON *from, const cJSON *earlier, const char *key,
                      bool low_is_worse) {
    uint64_t now = json_get_u64(from, key, BYTES_UNKNOWN), before = json_get_u64(earlier, key, now);
    bool lower = low_is_worse || now == BYTES_UNKNOWN;

    json_set_u64(to, key, lower ? MIN(now, before) : MAX(now, before));
}

/* `earlier` is what the same period has shown so far, or NULL. */
static char *format_sample(double at, const cJSON *status, const cJSON *earlier) {
    _cleanup_json_ cJSON *sample = cJSON_CreateObject();
    const cJSON *gpu;

    json_set_double(sample, "at", at);
    set_worst(sample, json_get(status, "host"), earlier, "ram_available", true);

    cJSON *cards = json_set_object(sample, "gpus");
    cJSON_ArrayForEach(gpu, json_get(status, "gpus")) {
        const char *id = json_get_string(gpu, "card", "");
        const cJSON *source = baseline_source(status, gpu),
                    *before = json_get(json_get(earlier, "gpus"), id);
        cJSON *card = json_set_object(cards, id);

        set_worst(card, gpu, before, "used", false);
        set_worst(card, gpu, before, "gtt_used", false);
        copy_figure(card, source, "baseline");
        copy_figure(card, source, "gtt_baseline");
        json_set_string(
            card, "lease",
            json_get_string(source == gpu ? before : source, source == gpu ? "lease" : "id", NULL));
    }
    return json_format(sample);
}

static int add_to_ring(struct timeline_ring *ring, enum timeline_span span, double at,
                       const cJSON *status) {
    const struct timeline_sample *newest = &ring->samples[ring->newest];
    double period = spans[span].period_seconds;
    _cleanup_json_ cJSON *earlier = NULL;

    if (span != TIMELINE_HOUR && newest->json && floor(newest->at / period) == floor(at / period))
        (void)json_parse_object(newest->json, strlen(newest->json), &earlier);
    char *json = format_sample(at, status, earlier);
    if (!json)
        return -ENOMEM;

    if (!earlier)
        ring->newest = (ring->newest + 1) % spans[span].n_samples;
    free(ring->samples[ring->newest].json);
    ring->samples[ring->newest] = (struct timeline_sample){at, json};
    return 0;
}

int timeline_add(struct timeline *timeline, double at, const cJSON *status) {
    int r = 0;

    for (enum timeline_span span = 0; span < N_TIMELINE_SPANS && r >= 0; span++)
        r = add_to_ring(&timeline->rings[span], span, at, status);
    return r;
}

void timeline_write(struct buffer *out, const struct timeline *timeline, enum timeline_span span,
                    double since, double now) {
    const struct timeline_ring *ring = &timeline->rings[span];
    const char *separator = "";

    buffer_printf(out, "{\"now\":%.3f,\"period\":%u,\"samples\":[", now,
                  spans[span].period_seconds);
    for (size_t i = 1; i <= spans[span].n_samples; i++) {
        const struct timeline_sample *sample =
            &ring->samples[(ring->newest + i) % spans[span].n_samples];
        if (!sample->json || sample->at <= since)
            continue;
        buffer_puts(out, separator);
        buffer_puts(out, sample->json);
        separator = ",";
    }
    buffer_puts(out, "]}\n");
}
