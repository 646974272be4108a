#include "client/lease/estimate.h"

#include <sys/epoll.h>

#include "common/process.h"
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
static const cJSON *most_demanding_card(const struct lease_options *options, const cJSON *status) {
    const cJSON *row, *found = NULL;

    cJSON_ArrayForEach(row, json_get(status, "gpus"))
        if (could_get(options, row) && (!found || json_get_bool(row, "apu")))
            found = row;
    return found;
}

static int start_worker(const struct lease_options *options, const cJSON *status,
                        struct subprocess *run) {
    const cJSON *card = most_demanding_card(options, status),
                *defaults = json_get(status, "worker");
    _cleanup_free_ char *worker = NULL;
    char context[16], parallel[16];

    int r = process_sibling_program("berth-worker", &worker);
    if (r < 0)
        return r;

    (void)snprintf(context, sizeof(context), "%u", options->context);
    (void)snprintf(parallel, sizeof(parallel), "%u", options->parallel);
    const char *const flags[][2] = {
        {"--model", options->model},
        {"--context", options->context > 0 ? context : NULL},
        {"--parallel", options->parallel > 0 ? parallel : NULL},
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
    return subprocess_start(run, argv, SUBPROCESS_CAPTURE, ESTIMATE_TIMEOUT_USEC);
}

void host_estimate_done(struct host_estimate *estimate) {
    broker_query_done(&estimate->status);
    subprocess_done(&estimate->worker);
}

enum estimate_result host_estimate_start(struct host_estimate *estimate,
                                         const struct lease_options *options,
                                         const char *socket_path, int epoll_fd,
                                         struct error *error) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS);

    estimate->options = options;
    estimate->epoll_fd = epoll_fd;
    int r = broker_query_start(&estimate->status, socket_path, request, BROKER_TIMEOUT_USEC,
                               epoll_fd, error);
    return r < 0 ? ESTIMATE_NO_BROKER : ESTIMATE_PENDING;
}

/* `status` is the worker's exit status, or why it could not be run. */
static enum estimate_result read_result(struct host_estimate *estimate, int status,
                                        struct error *error) {
    const struct buffer *output = &estimate->worker.output;
    const char *model = estimate->options->model;
    _cleanup_json_ cJSON *figures = NULL;

    if (status == -ENOENT)
        return ESTIMATE_NO_WORKER;
    if (status == 0 && json_parse_object(buffer_string(output), output->size, &figures) >= 0) {
        estimate->bytes = json_get_u64(figures, "host_bytes", 0);
        estimate->vram_bytes = json_get_u64(figures, "vram_bytes", 0);
        return ESTIMATE_DONE;
    }

    const char *cause = startswith(buffer_string(&estimate->worker.errors), "berth-worker: ");
    if (status > 0 && cause)
        error_format(error, 0, "%.*s", (int)strcspn(cause, "\n"), cause);
    else if (status < 0)
        error_format(error, status, "%s: cannot run berth-worker estimate: %m", model);
    else
        error_format(error, 0, "%s: berth-worker estimate ended with status %d", model, status);
    return ESTIMATE_FAILED;
}

static enum estimate_result process_status(struct host_estimate *estimate, struct error *error) {
    struct epoll_event readable = {.events = EPOLLIN};
    _cleanup_json_ cJSON *reply = NULL;

    int r = broker_query_process(&estimate->status, &reply, error);
    if (r == 0)
        return ESTIMATE_PENDING;
    broker_query_done(&estimate->status);
    if (r < 0)
        return r == -EREMOTEIO ? ESTIMATE_FAILED : ESTIMATE_NO_BROKER;

    r = start_worker(estimate->options, json_get(reply, "status"), &estimate->worker);
    if (r >= 0 &&
        epoll_ctl(estimate->epoll_fd, EPOLL_CTL_ADD, estimate->worker.pidfd, &readable) < 0)
        r = negative_errno();
    return r < 0 ? read_result(estimate, r, error) : ESTIMATE_PENDING;
}

enum estimate_result host_estimate_process(struct host_estimate *estimate, struct error *error) {
    if (broker_query_is_running(&estimate->status))
        return process_status(estimate, error);
    if (!subprocess_process(&estimate->worker))
        return ESTIMATE_PENDING;
    return read_result(estimate, estimate->worker.status, error);
}

usec_t host_estimate_deadline(const struct host_estimate *estimate) {
    return MIN(broker_query_deadline(&estimate->status), estimate->worker.deadline_usec);
}
