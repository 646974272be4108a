/* berth-worker estimate: what a model would take from each pool. It opens no GPU, so that it can
 * run before there is a lease. Options describe the card instead. */
#include "inference/engine/estimate.h"
#include "common/json.h"
#include "common/text.h"
#include "inference/device/cuda.h"
#include "inference/device/hip.h"
#include "inference/gguf/gguf.h"
#include "inference/tokenizer/tokenizer.h"
#include "inference/verbs/verbs.h"

/* The worker's code, libraries, stacks and server: the peak with a toy model, less its estimate. */
#define WORKER_OWN_BYTES (7 * MIB)

enum vendor {
    VENDOR_AMD,
    VENDOR_NVIDIA,
};

enum hip_pool {
    HIP_POOL_GTT,
    HIP_POOL_VRAM,
};

struct card {
    enum vendor vendor;
    bool discrete;
    enum hip_pool hip_pool;
};

static const struct option_spec card_options[] = {
    {"vendor", "VENDOR", option_choice, offsetof(struct card, vendor), "who made the card",
     (const char *const[]){[VENDOR_AMD] = "amd", [VENDOR_NVIDIA] = "nvidia", NULL}},
    {"discrete", NULL, option_bool, offsetof(struct card, discrete), "the card is not an APU",
     NULL},
    {"hip-pool", "POOL", option_choice, offsetof(struct card, hip_pool),
     "the pool that HIP uses on an APU",
     (const char *const[]){[HIP_POOL_GTT] = "gtt", [HIP_POOL_VRAM] = "vram", NULL}},
    {0},
};

struct report {
    enum device_kind device;
    uint32_t context_length;
    uint64_t weight_bytes, cache_bytes;
    uint64_t vram_bytes, gtt_bytes, process_bytes;
};

static bool is_apu(enum device_kind kind, const struct card *card) {
    return kind == DEVICE_HIP && !card->discrete;
}

static int report_for_mode(const struct model *model, const struct verb_options *options,
                           const struct card *card, enum device_kind kind, enum alloc_mode alloc,
                           struct report *ret, struct error *error) {
    /* These are the attributes that Strix Halo and the 780M report. */
    const struct device_info device = {
        .attributes = {.integrated = is_apu(kind, card),
                       .managed_memory = true,
                       .concurrent_managed_access = true},
        .alloc = alloc,
    };
    bool in_gtt = is_apu(kind, card) && card->hip_pool == HIP_POOL_GTT;
    const struct program_options program_options = {
        .context_length = options->context_length,
        .n_parallel = options->n_parallel,
        .kv_cache = options->kv_cache,
    };
    struct estimate estimate;
    int r;

    r = model_estimate(model, program_options, kind == DEVICE_CPU ? NULL : &device, &estimate,
                       error);
    if (r < 0)
        return r;
    if (kind == DEVICE_HIP) {
        estimate.device_bytes += HIP_OWN_POOL_BYTES;
        estimate.process_bytes += HIP_OWN_HOST_BYTES;
    } else if (kind == DEVICE_CUDA) {
        estimate.device_bytes += CUDA_OWN_DEVICE_BYTES;
        estimate.process_bytes += CUDA_OWN_HOST_BYTES;
    }
    estimate.process_bytes += WORKER_OWN_BYTES + gguf_memory_bytes(model_file(model)) +
                              tokenizer_memory_bytes(model_file(model));

    *ret = (struct report){
        .device = kind,
        .context_length = estimate.context_length,
        .weight_bytes = model_info(model)->weight_bytes,
        .cache_bytes = estimate.cache_bytes,
        .vram_bytes = in_gtt ? 0 : estimate.device_bytes,
        .gtt_bytes = in_gtt ? estimate.device_bytes : 0,
        .process_bytes = estimate.process_bytes,
    };
    if (kind == DEVICE_HIP)
        ret->gtt_bytes += HIP_OWN_GTT_BYTES;
    return 0;
}

static uint64_t host_bytes(const struct report *report) {
    return report->gtt_bytes + report->process_bytes;
}

/* If managed memory fails, the worker runs again with --alloc device under the same lease, so the
 * lease must have been admitted for that too. With --alloc managed the weights would only move
 * between pools, and counting them twice would refuse models that fit: there, only the total of
 * host RAM is raised. */
static void make_room_for_fallback(struct report *report, const struct report *fallback,
                                   enum alloc_mode alloc) {
    if (alloc == ALLOC_AUTO) {
        report->vram_bytes = MAX(report->vram_bytes, fallback->vram_bytes);
        report->gtt_bytes = MAX(report->gtt_bytes, fallback->gtt_bytes);
    }
    report->process_bytes += saturating_sub(host_bytes(fallback), host_bytes(report));
}

static int report_make(const struct verb_options *options, const struct card *card,
                       struct report *ret, struct error *error) {
    _cleanup_(gguf_freep) struct gguf *gguf = NULL;
    _cleanup_(model_freep) struct model *model = NULL;
    enum alloc_mode alloc = options->device.alloc;
    struct report fallback;
    int kind, r;

    kind = device_kind_resolve(options->device.kind, error);
    if (kind < 0)
        return kind;
    if (kind == DEVICE_AUTO)
        kind = card->vendor == VENDOR_NVIDIA ? DEVICE_CUDA : DEVICE_HIP;

    r = gguf_open(options->model, &gguf, error);
    if (r >= 0)
        r = model_new(gguf, &model, error);
    if (r < 0)
        return r;
    /* Refuse a model that cannot be served now, before it waits for a card or drains its holder. A
     * model with no tokenizer at all can still be benchmarked, so it gets an estimate. */
    r = verb_check_tokenizer(gguf, model, error);
    if (r >= 0 || r == -ENODATA)
        r = report_for_mode(model, options, card, kind, alloc, ret, error);
    if (r < 0 || !is_apu(kind, card) || alloc == ALLOC_DEVICE)
        return r;

    r = report_for_mode(model, options, card, kind, ALLOC_DEVICE, &fallback, error);
    if (r >= 0)
        make_room_for_fallback(ret, &fallback, alloc);
    return r;
}

static int print_json(const struct report *report) {
    _cleanup_json_ cJSON *json = cJSON_CreateObject();

    json_set_string(json, "device", device_kind_to_string(report->device));
    json_set_int(json, "context", report->context_length);
    json_set_u64(json, "weight_bytes", report->weight_bytes);
    json_set_u64(json, "cache_bytes", report->cache_bytes);
    json_set_u64(json, "vram_bytes", report->vram_bytes);
    json_set_u64(json, "gtt_bytes", report->gtt_bytes);
    json_set_u64(json, "process_bytes", report->process_bytes);
    json_set_u64(json, "host_bytes", host_bytes(report));
    return json_print(stdout, json);
}

static int print_text(const struct report *report) {
    (void)printf("Device    %s\n"
                 "Weights   %s\n"
                 "KV cache  %s for %u tokens\n"
                 "VRAM      %s\n"
                 "GTT       %s\n"
                 "Process   %s\n"
                 "Host RAM  %s (GTT and process)\n",
                 device_kind_to_string(report->device), FORMAT_BYTES(report->weight_bytes),
                 FORMAT_BYTES(report->cache_bytes), report->context_length,
                 FORMAT_BYTES(report->vram_bytes), FORMAT_BYTES(report->gtt_bytes),
                 FORMAT_BYTES(report->process_bytes), FORMAT_BYTES(host_bytes(report)));
    return fflush(stdout) == 0 ? 0 : negative_errno();
}

int verb_estimate(int argc, char **argv) {
    struct verb_options options = {0};
    struct card card = {0};
    const struct command_line command = {
        .name = "berth-worker estimate",
        .description =
            "Show what a model would take from each pool of memory, without opening a GPU.",
        .examples = "berth-worker estimate --model model.gguf --context 32768\n"
                    "berth-worker estimate --model model.gguf --hip-pool vram --alloc managed",
        .groups =
            (const struct option_group[]){
                {NULL, model_option, &options},
                {NULL, context_option, &options},
                {NULL, device_options, &options},
                {NULL, json_option, &options},
                {"The card, as berthctl status shows it", card_options, &card},
                {0},
            },
    };
    struct report report = {0};
    struct error error;
    int r;

    r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (report_make(&options, &card, &report, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    r = options.json ? print_json(&report) : print_text(&report);
    if (r < 0)
        (void)log_error_errno(r, "cannot write the estimate: %m");
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
