#include "brokerd/http/timeline.h"
#include "tests/unit/test.h"

#define DAY_SECONDS 86400
#define STEP_SECONDS 60

static void add(struct timeline *timeline, double at, uint64_t used_bytes) {
    _cleanup_json_ cJSON *status = cJSON_CreateObject();
    cJSON *gpu = json_set_object(json_set_array(status, "gpus"), NULL);

    json_set_u64(json_set_object(status, "host"), "ram_available", 100 * GIB - used_bytes);
    json_set_string(gpu, "card", "gpu0");
    json_set_u64(gpu, "gtt_used", used_bytes);
    assert_int_equal(timeline_add(timeline, at, status), 0);
}

/* Eight days in which one sample, on the last, has a peak. */
static void check_span(enum timeline_span span, double length_seconds) {
    _cleanup_free_ struct timeline *timeline = calloc(1, sizeof(*timeline));
    _cleanup_buffer_ struct buffer text = {0};
    _cleanup_json_ cJSON *answer = NULL;
    const int end = 8 * DAY_SECONDS;
    const cJSON *sample;
    int n_peaks = 0;

    assert_non_null(timeline);
    for (int at = 0; at < end; at += STEP_SECONDS)
        add(timeline, at, at == end - 3600 ? 40 * GIB : GIB);
    timeline_write(&text, timeline, span, 0, end);
    timeline_done(timeline);

    assert_int_equal(json_parse_object(text.data, text.size - 1, &answer), 0);
    const cJSON *samples = json_get(answer, "samples");
    assert_true(cJSON_GetArraySize(samples) * json_get_double(answer, "period", 0) ==
                length_seconds);
    assert_true(json_get_double(cJSON_GetArrayItem(samples, 0), "at", 0) >= end - length_seconds);
    cJSON_ArrayForEach(sample, samples)
        n_peaks +=
            json_get_u64(json_get(json_get(sample, "gpus"), "gpu0"), "gtt_used", 0) == 40 * GIB &&
            json_get_u64(sample, "ram_available", 0) == 60 * GIB;
    assert_int_equal(n_peaks, 1);
}

TEST(a_day_keeps_each_periods_worst) {
    check_span(TIMELINE_DAY, DAY_SECONDS);
}

TEST(a_week_keeps_each_periods_worst) {
    check_span(TIMELINE_WEEK, 7 * DAY_SECONDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_day_keeps_each_periods_worst),
        cmocka_unit_test(a_week_keeps_each_periods_worst),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
