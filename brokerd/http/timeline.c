#include "brokerd/http/timeline.h"

#include "common/text.h"

void timeline_done(struct timeline *timeline) {
    for (size_t i = 0; i < TIMELINE_SAMPLES; i++)
        free(TAKE_PTR(timeline->samples[i].json));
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

int timeline_add(struct timeline *timeline, double at, const cJSON *status) {
    _cleanup_json_ cJSON *sample = cJSON_CreateObject();
    const cJSON *gpu;

    json_set_double(sample, "at", at);
    copy_figure(sample, json_get(status, "host"), "ram_available");

    cJSON *cards = json_set_object(sample, "gpus");
    cJSON_ArrayForEach(gpu, json_get(status, "gpus")) {
        cJSON *card = json_set_object(cards, json_get_string(gpu, "card", ""));
        const cJSON *baselines = baseline_source(status, gpu);

        copy_figure(card, gpu, "used");
        copy_figure(card, gpu, "gtt_used");
        copy_figure(card, baselines, "baseline");
        copy_figure(card, baselines, "gtt_baseline");
    }

    char *json = json_format(sample);
    if (!json)
        return -ENOMEM;

    free(timeline->samples[timeline->oldest].json);
    timeline->samples[timeline->oldest] = (struct timeline_sample){at, json};
    timeline->oldest = (timeline->oldest + 1) % TIMELINE_SAMPLES;
    return 0;
}

void timeline_write(struct buffer *out, const struct timeline *timeline, double since, double now) {
    const char *separator = "";

    buffer_printf(out, "{\"now\":%.3f,\"samples\":[", now);
    for (size_t i = 0; i < TIMELINE_SAMPLES; i++) {
        const struct timeline_sample *sample =
            &timeline->samples[(timeline->oldest + i) % TIMELINE_SAMPLES];
        if (!sample->json || sample->at <= since)
            continue;
        buffer_puts(out, separator);
        buffer_puts(out, sample->json);
        separator = ",";
    }
    buffer_puts(out, "]}\n");
}
