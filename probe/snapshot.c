#include "probe/snapshot.h"

#include "probe/discover.h"
#include "probe/reader.h"
#include "probe/report.h"
#include "probe/sys/background-call.h"

/* This is far longer than it takes to search a crowded host's /proc or to start NVML. */
#define ANSWER_TIMEOUT_USEC (5 * USEC_PER_SEC)

struct survey {
    struct card_reader *reader;
    struct reading reading;
};

static void survey_run(void *data) {
    const struct read_request request = {.sensors = true};
    struct survey *survey = data;

    card_reader_read(survey->reader, &request, &survey->reading);
    if (card_reader_search_due(survey->reader)) {
        while (!card_reader_search(survey->reader))
            continue;
        reading_done(&survey->reading);
        card_reader_read(survey->reader, &request, &survey->reading);
    }
    survey->reader = card_reader_free(survey->reader); /* here, since this can block too */
}

static void survey_done(void *data) {
    struct survey *survey = data;

    card_reader_free(survey->reader);
    reading_done(&survey->reading);
}

static struct background_call *survey_start(const struct probe *probe, const struct card *card) {
    static const struct background_call_type type = {sizeof(struct survey), survey_run,
                                                     survey_done};
    struct survey survey = {0};
    struct background_call *call = NULL;

    if (card_reader_new(probe, card, &survey.reader) >= 0)
        (void)background_call_start(&type, &survey, &call);
    return call;
}

/* `call` may be NULL, if it could not start. */
static void survey_finish(struct background_call *call, usec_t deadline_usec, struct reading *ret) {
    reading_init(ret);
    ret->began_usec = now_usec(CLOCK_MONOTONIC);

    struct survey *survey = call ? background_call_wait(call, deadline_usec) : NULL;
    if (survey)
        *ret = TAKE_VALUE(survey->reading, (struct reading){0});
    else if (call)
        ret->result = error_set(&ret->error, ETIMEDOUT, "the driver has not answered in %s",
                                FORMAT_DURATION(ANSWER_TIMEOUT_USEC));
    else
        ret->result = error_oom(&ret->error);
    background_call_free(call);
}

static uint64_t baseline_of(const struct reading *reading, enum pool pool) {
    return reading && reading->stable ? baseline_to_bytes(reading_baseline(reading, pool))
                                      : BYTES_UNKNOWN;
}

/* `reading` is NULL for a card that is off its driver. */
static void report_reading(cJSON *gpus, cJSON *squatters, const struct card *card,
                           const struct reading *reading) {
    struct process_usage usage;

    cJSON *row = report_card(gpus, card, reading, now_usec(CLOCK_MONOTONIC));
    json_set_u64(row, "baseline", baseline_of(reading, POOL_VRAM));
    json_set_u64(row, "gtt_baseline", baseline_of(reading, POOL_GTT));
    for (size_t i = 0; reading && i < reading->n_processes; i++)
        if (reading_charge_outsider(reading, NULL, i, &usage))
            (void)report_process(squatters, card, &reading->processes[i], &usage);
}

static int report_cards(cJSON *status, const struct probe *probe, const struct card_list *list) {
    _cleanup_free_ struct background_call **surveys = calloc(list->n_cards + 1, sizeof(*surveys));

    if (!surveys)
        return -ENOMEM;
    for (size_t i = 0; i < list->n_cards; i++)
        if (list->cards[i].state == CARD_PRESENT)
            surveys[i] = survey_start(probe, &list->cards[i]);
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + ANSWER_TIMEOUT_USEC;

    cJSON *gpus = json_set_array(status, "gpus");
    cJSON *squatters = json_set_array(status, "squatters");
    for (size_t i = 0; i < list->n_cards; i++) {
        const struct card *card = &list->cards[i];
        struct reading reading;

        if (card->state != CARD_PRESENT) {
            report_reading(gpus, squatters, card, NULL);
            continue;
        }
        survey_finish(surveys[i], deadline_usec, &reading);
        report_reading(gpus, squatters, card, &reading);
        reading_done(&reading);
    }
    return 0;
}

int report_snapshot(const struct probe *probe, cJSON **ret, struct error *error) {
    _cleanup_(card_list_done) struct card_list list = {0};
    _cleanup_json_ cJSON *status = cJSON_CreateObject();
    struct host_reading host;

    probe_read_host(probe, &host);
    report_host(status, probe, &host);
    if (!status || probe_discover(probe, NULL, &list) < 0 || report_cards(status, probe, &list) < 0)
        return error_oom(error);
    json_set_int(status, "last_event", 0);
    (void)json_set_array(status, "leases");
    (void)json_set_array(status, "waiting");
    if (*list.warning.message)
        json_set_string(status, "probe_error", list.warning.message);

    *ret = TAKE_PTR(status);
    return 0;
}
