#include "brokerd/http/timeline.h"

void timeline_done(struct timeline *timeline) {
    for (size_t i = 0; i < TIMELINE_SAMPLES; i++)
        free(TAKE_PTR(timeline->samples[i].json));
}

static void copy_figure(cJSON *to, const cJSON *from, const char *key) {
    json_set_u64(to, key, json_get_u64(from, key, BYTES_UNKNOWN));
}

int timeline_add(struct timeline *timeline, double at, const cJSON *status) {
    static const char *const card_keys[] = {"used", "baseline", "gtt_used", "gtt_baseline"};
    _cleanup_json_ cJSON *sample = cJSON_CreateObject();
    const cJSON *gpu;

    json_set_double(sample, "at", at);
    copy_figure(sample, json_get(status, "host"), "ram_available");

    cJSON *cards = json_set_object(sample, "gpus");
    cJSON_ArrayForEach(gpu, json_get(status, "gpus")) {
        cJSON *card = json_set_object(cards, json_get_string(gpu, "card", ""));
        for (size_t i = 0; i < ELEMENTSOF(card_keys); i++)
            copy_figure(card, gpu, card_keys[i]);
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
