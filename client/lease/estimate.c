#include "client/lease/estimate.h"

#include "cli/verbs/verbs.h"
#include "common/process.h"
#include "common/subprocess.h"
#include "common/text.h"
#include "probe/card.h"

/* Only the header is read, but that may be from a cold network share. */
#define ESTIMATE_TIMEOUT_USEC (2 * USEC_PER_MINUTE)

static bool could_get(const struct lease_options *options, const cJSON *row) {
    struct card card = {.index = (int)json_get_double(row, "index", -1)};
    struct card_selector selector;

    if (!json_get_bool(row, "scheduled"))
        return false;
    if (options->backend && vendor_from_string(options->backend) >= 0 &&
        !streq(options->backend, json_get_string(row, "vendor", "")))
        return false;
    TEXT_COPY(card.address, json_get_string(row, "addr", ""));
    return !options->gpu || (card_selector_parse(options->gpu, &selector, NULL) >= 0 &&
                             card_selector_matches(&selector, &card));
}

/* Of the cards that the request could get, an APU asks the most of host RAM. */
static const cJSON *hungriest_card(const struct lease_options *options, const cJSON *status) {
    const cJSON *row, *found = NULL;

    cJSON_ArrayForEach(row, json_get(status, "gpus"))
        if (could_get(options, row) && (!found || json_get_bool(row, "apu")))
            found = row;
    return found;
}

static int run_estimate(const struct lease_options *options, const cJSON *status,
                        struct subprocess *run) {
    const cJSON *card = hungriest_card(options, status), *defaults = json_get(status, "worker");
    _cleanup_free_ char *worker = NULL;
    char context[16];

    int r = process_sibling_program("berth-worker", &worker);
    if (r < 0)
        return r;

    (void)snprintf(context, sizeof(context), "%u", options->context);
    const char *const flags[][2] = {
        {"--model", options->model},
        {"--context", options->context > 0 ? context : NULL},
        {"--alloc", options->alloc ?: json_get_string(defaults, "alloc", NULL)},
        {"--device", lease_options_device(options) ?: json_get_string(defaults, "device", NULL)},
        {"--vendor", json_get_string(card, "vendor", NULL)},
        {"--hip-pool", json_get_string(card, "hip_pool", NULL)},
    };
    const char *argv[2 * ELEMENTSOF(flags) + 5] = {worker, "estimate", "--json"};
    size_t n = 3;

    for (size_t i = 0; i < ELEMENTSOF(flags); i++)
        if (flags[i][1]) {
            argv[n++] = flags[i][0];
            argv[n++] = flags[i][1];
        }
    if (cJSON_IsFalse(json_get(card, "apu")))
        argv[n] = "--discrete";
    return subprocess_run(run, argv, SUBPROCESS_CAPTURE, ESTIMATE_TIMEOUT_USEC);
}

int estimate_host_need(const struct lease_options *options, uint64_t *ret_bytes) {
    _cleanup_subprocess_ struct subprocess run = SUBPROCESS_INIT;
    _cleanup_json_ cJSON *status = NULL, *estimate = NULL;

    int r = broker_status(options->client.socket, &status);
    if (r != 0)
        return r;

    r = run_estimate(options, status, &run);
    if (r == -ENOENT) {
        /* Inside a container, berthctl may be alone while the broker has its worker. */
        log_warning("berth-worker is not beside berthctl, so only --host-mib counts as host RAM");
        return 0;
    }
    if (r == 0 && json_parse_object(buffer_string(&run.output), run.output.size, &estimate) >= 0) {
        *ret_bytes = json_get_u64(estimate, "host_bytes", 0);
        return 0;
    }

    const char *cause = r > 0 ? startswith(buffer_string(&run.errors), "berth-worker: ") : NULL;
    if (cause)
        log_error("%.*s", (int)strcspn(cause, "\n"), cause);
    else if (r < 0)
        (void)log_error_errno(r, "%s: cannot run berth-worker estimate: %m", options->model);
    else
        log_error("%s: berth-worker estimate ended with status %d", options->model, r);
    return EXIT_FAILURE;
}
