/* berth-worker selftest: checks the GPU's results against the CPU's. */
#include "inference/selftest/selftest.h"

#include <math.h>

#include "common/text.h"
#include "inference/device/describe.h"
#include "inference/gguf/gguf.h"
#include "inference/selftest/speed.h"
#include "inference/verbs/verbs.h"

static const char *const verdict_names[] = {
    [VERDICT_PASSED] = "passed",
    [VERDICT_FAILED] = "failed",
    [VERDICT_SKIPPED] = "skipped",
};

struct arguments {
    struct verb_options shared;
    struct selftest_options selftest;
    bool json_lines, speed;
};

#define MEMBER(name) offsetof(struct arguments, name)

static const struct option_spec selftest_specs[] = {
    {"model", "FILE", option_once, MEMBER(shared.model), "also compare this model's logits", NULL},
    {"quick", NULL, option_bool, MEMBER(selftest.quick), "run the few checks that prove a card",
     NULL},
    {"only", "TEXT", option_string, MEMBER(selftest.only),
     "run the checks with this in their names", NULL},
    {"json-lines", NULL, option_bool, MEMBER(json_lines), "print each check as JSON when it ends",
     NULL},
    {"speed", NULL, option_bool, MEMBER(speed), "time the matrix kernels instead", NULL},
    {0},
};

struct report {
    cJSON *json, *checks; /* NULL for text */
    unsigned counts[ELEMENTSOF(verdict_names)];
};

static cJSON *check_to_json(const struct check *check) {
    cJSON *item = cJSON_CreateObject();

    json_set_string(item, "name", check->name);
    json_set_string(item, "verdict", verdict_names[check->verdict]);
    json_set_double(item, "deviation", check->deviation);
    json_set_double(item, "tolerance", check->tolerance);
    if (check->verdict != VERDICT_PASSED)
        json_set_string(item, "detail", check->detail.message);
    return item;
}

static void report_check(const struct check *check, void *userdata) {
    struct report *report = userdata;

    report->counts[check->verdict]++;
    if (report->json) {
        json_set(report->checks, NULL, check_to_json(check));
        return;
    }

    (void)printf("%-8s %-42s ", verdict_names[check->verdict], check->name);
    if (check->verdict == VERDICT_PASSED)
        (void)printf("%.1e\n", check->deviation);
    else
        (void)puts(PRINTABLE(check->detail.message));
    (void)fflush(stdout);
}

static int report_totals(const struct report *report) {
    for (size_t i = 0; i < ELEMENTSOF(verdict_names); i++) {
        if (report->json)
            json_set_int(report->json, verdict_names[i], report->counts[i]);
        else
            (void)printf("%u %s%s", report->counts[i], verdict_names[i],
                         i + 1 < ELEMENTSOF(verdict_names) ? ", " : "\n");
    }
    return report->json ? json_print(stdout, report->json) : 0;
}

static int run(struct device *device, struct selftest_options options, bool as_json) {
    _cleanup_json_ cJSON *json = as_json ? cJSON_CreateObject() : NULL;
    _cleanup_free_ char *summary = device_summary(device);
    struct report report = {.json = json};
    struct error error;
    int r;

    if (!summary || (as_json && !json))
        return log_oom();
    if (json) {
        json_set(json, "device", device_describe(device));
        report.checks = json_set_array(json, "checks");
    } else {
        (void)puts(PRINTABLE(summary));
    }

    options.on_check = report_check;
    options.userdata = &report;
    r = selftest_run(device, &options, &error);
    if (r < 0)
        log_error("%s", error.message);
    return report_totals(&report) < 0 ? -EIO : r;
}

static void print_check_as_json(const struct check *check, _unused_ void *userdata) {
    _cleanup_json_ cJSON *item = check_to_json(check);

    (void)json_print(stdout, item);
}

/* ROCm answers a GPU fault by aborting the process. This form shows how far the checks had got. */
static int run_as_json_lines(struct device *device, struct selftest_options options) {
    struct error error;

    options.on_check = print_check_as_json;
    int r = selftest_run(device, &options, &error);
    if (r < 0)
        log_error("%s", error.message);
    return r;
}

static int print_speed(struct device *device, bool as_json) {
    _cleanup_buffer_ struct buffer line = {0};
    struct speed speed;
    struct error error;

    int r = speed_measure(device, &speed, &error);
    if (r < 0)
        return log_error_errno(r, "%s", error.message);

    buffer_printf(&line, "%s of Q4_K: plain read %.4g GB/s, 1 token %.4g GB/s",
                  FORMAT_BYTES(speed.weight_bytes), speed.read_bytes_per_second / 1e9,
                  speed.one_bytes_per_second / 1e9);
    if (isnan(speed.many_flops))
        buffer_puts(&line, "; too slow to try the full size");
    else
        buffer_printf(&line, ", %d tokens %.4g GB/s, %d tokens %.3g TFLOPS", SPEED_FEW_TOKENS,
                      speed.few_bytes_per_second / 1e9, SPEED_MANY_TOKENS, speed.many_flops / 1e12);
    if (!as_json)
        return puts(buffer_string(&line)) < 0 ? negative_errno() : 0;

    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    json_set_string(json, "summary", buffer_string(&line));
    json_set_u64(json, "weight_bytes", speed.weight_bytes);
    json_set_double(json, "read_bytes_per_second", speed.read_bytes_per_second);
    json_set_double(json, "one_token_bytes_per_second", speed.one_bytes_per_second);
    json_set_double(json, "few_tokens_bytes_per_second", speed.few_bytes_per_second);
    json_set_double(json, "many_tokens_flops", speed.many_flops);
    return json_print(stdout, json);
}

int verb_selftest(int argc, char **argv) {
    struct arguments arguments = {0};
    const struct command_line command = {
        .name = "berth-worker selftest",
        .description =
            "Check the GPU's kernels, its unified memory and a whole run against the CPU.",
        .examples = "berthctl lease -- berth-worker selftest\n"
                    "berth-worker selftest --only model --model model.gguf",
        .groups = (const struct option_group[]){{NULL, selftest_specs, &arguments},
                                                {NULL, device_options, &arguments.shared},
                                                {NULL, json_option, &arguments.shared},
                                                {0}},
    };
    _cleanup_(gguf_freep) struct gguf *gguf = NULL;
    _cleanup_(model_freep) struct model *model = NULL;
    _cleanup_(device_freep) struct device *device = NULL;
    struct error error;
    int r;

    r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    const char *path = arguments.shared.model;
    if (path && (gguf_open(path, &gguf, &error) < 0 || model_new(gguf, &model, &error) < 0)) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    if (verb_open_device(&arguments.shared, &device) < 0)
        return EXIT_FAILURE;
    if (!device) {
        log_error("there is no GPU to test");
        return EXIT_FAILURE;
    }

    arguments.selftest.model = model;
    if (arguments.speed)
        r = print_speed(device, arguments.shared.json || arguments.json_lines);
    else if (arguments.json_lines)
        r = run_as_json_lines(device, arguments.selftest);
    else
        r = run(device, arguments.selftest, arguments.shared.json);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
