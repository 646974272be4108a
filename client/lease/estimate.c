#include "client/lease/estimate.h"

#include <sys/epoll.h>

#include "common/process.h"
#include "common/text.h"

/* Only the header is read, but that may be from a cold network share. */
#define ESTIMATE_TIMEOUT_USEC (2 * USEC_PER_MINUTE)

static struct card card_of(const cJSON *row) {
    struct card card = {
        .index = (int)json_get_double(row, "index", -1),
        .vendor = (enum vendor)MAX(vendor_from_string(json_get_string(row, "vendor", "")), 0),
        .apu = !cJSON_IsFalse(json_get(row, "apu")),
    };

    TEXT_COPY(card.address, json_get_string(row, "addr", ""));
    return card;
}

static bool could_get(const struct lease_options *options, const cJSON *row) {
    struct card card = card_of(row);
    struct card_selector selector;

    if (!json_get_bool(row, "scheduled"))
        return false;
    if (options->backend && vendor_from_string(options->backend) >= 0 &&
        !streq(options->backend, vendor_to_string(card.vendor)))
        return false;
    return !options->gpu || (card_selector_parse(options->gpu, &selector, NULL) >= 0 &&
                             card_selector_matches(&selector, &card));
}

/* A card of this kind that the request could get, or NULL. */
static const cJSON *find_card(const struct host_estimate *estimate, enum card_kind kind) {
    const cJSON *row;

    cJSON_ArrayForEach(row, json_get(json_get(estimate->reply, "status"), "gpus")) {
        struct card card = card_of(row);

        if (card_kind_of(&card) == kind && could_get(estimate->options, row))
            return row;
    }
    return NULL;
}

/* The first kind from this one on that the request could get, or N_CARD_KINDS. */
static enum card_kind next_kind(const struct host_estimate *estimate, enum card_kind kind) {
    while (kind < N_CARD_KINDS && !find_card(estimate, kind))
        kind++;
    return kind;
}

static const char *device_of(const struct host_estimate *estimate) {
    return lease_options_device(estimate->options)
               ?: json_get_string(json_get(json_get(estimate->reply, "status"), "worker"), "device",
                                  NULL);
}

/* On a host with both vendors' cards, a request for hip or cuda must not get the other's. */
static const char *choose_backend(const struct host_estimate *estimate) {
    const char *device = device_of(estimate) ?: "auto";

    if (next_kind(estimate, 0) >= CARD_KIND_NVIDIA || !find_card(estimate, CARD_KIND_NVIDIA))
        return NULL;
    return streq(device, "hip") ? "amd" : streq(device, "cuda") ? "nvidia" : NULL;
}

static int start_worker(struct host_estimate *estimate) {
    const struct lease_options *options = estimate->options;
    const cJSON *card = find_card(estimate, estimate->kind),
                *defaults = json_get(json_get(estimate->reply, "status"), "worker");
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
        {"--kv-cache", options->kv_cache},
        {"--parallel", options->parallel > 0 ? parallel : NULL},
        {"--alloc", options->alloc ?: json_get_string(defaults, "alloc", NULL)},
        {"--device", device_of(estimate)},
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
    return subprocess_start(&estimate->worker, argv, SUBPROCESS_CAPTURE, ESTIMATE_TIMEOUT_USEC);
}

void host_estimate_done(struct host_estimate *estimate) {
    broker_query_done(&estimate->status);
    subprocess_done(&estimate->worker);
    cJSON_Delete(TAKE_PTR(estimate->reply));
}

enum estimate_result host_estimate_start(struct host_estimate *estimate,
                                         const struct lease_options *options,
                                         const char *socket_path, int epoll_fd,
                                         struct error *error) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS);

    memset(estimate->needs, 0, sizeof(estimate->needs));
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
        estimate->needs[estimate->kind] = (struct model_needs){
            true, json_get_u64(figures, "vram_bytes", 0), json_get_u64(figures, "gtt_bytes", 0),
            json_get_u64(figures, "process_bytes", 0)};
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

static enum estimate_result begin_kind(struct host_estimate *estimate, enum card_kind kind,
                                       struct error *error) {
    struct epoll_event readable = {.events = EPOLLIN};

    subprocess_done(&estimate->worker);
    estimate->kind = kind;

    int r = start_worker(estimate);
    if (r >= 0 &&
        epoll_ctl(estimate->epoll_fd, EPOLL_CTL_ADD, estimate->worker.pidfd, &readable) < 0)
        r = negative_errno();
    return r < 0 ? read_result(estimate, r, error) : ESTIMATE_PENDING;
}

static enum estimate_result process_status(struct host_estimate *estimate, struct error *error) {
    int r = broker_query_process(&estimate->status, &estimate->reply, error);
    if (r == 0)
        return ESTIMATE_PENDING;
    broker_query_done(&estimate->status);
    if (r < 0)
        return r == -EREMOTEIO ? ESTIMATE_FAILED : ESTIMATE_NO_BROKER;

    /* With no card yet, assume an APU, which asks the most of host RAM. */
    enum card_kind first = next_kind(estimate, 0);
    estimate->backend = choose_backend(estimate);
    return begin_kind(estimate, first < N_CARD_KINDS ? first : CARD_KIND_APU, error);
}

enum estimate_result host_estimate_process(struct host_estimate *estimate, struct error *error) {
    if (broker_query_is_running(&estimate->status))
        return process_status(estimate, error);
    if (!subprocess_process(&estimate->worker))
        return ESTIMATE_PENDING;

    enum estimate_result result = read_result(estimate, estimate->worker.status, error);
    enum card_kind next = next_kind(estimate, estimate->kind + 1);
    return result == ESTIMATE_DONE && next < N_CARD_KINDS ? begin_kind(estimate, next, error)
                                                          : result;
}

usec_t host_estimate_deadline(const struct host_estimate *estimate) {
    if (broker_query_is_running(&estimate->status))
        return broker_query_deadline(&estimate->status);
    /* Once the caller has reaped the worker, no descriptor is left to announce the result. */
    return estimate->worker.pid == 0 ? 0 : estimate->worker.deadline_usec;
}
