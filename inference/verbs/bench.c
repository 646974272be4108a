/* berth-worker bench: how fast a model starts, reads a prompt and generates. */
#include <math.h>

#include "common/json.h"
#include "common/random.h"
#include "common/text.h"
#include "inference/engine/engine.h"
#include "inference/gguf/gguf.h"
#include "inference/verbs/verbs.h"

#define STARTUP_TOKENS 16
#define REPEATS_MAX 100

struct bench {
    struct verb_options options;
    unsigned n_prefill, n_decode, depth, n_sequences, n_repeats;

    struct gguf *gguf;
    struct model *model;
    struct device *device;
    struct engine *engine;
    struct sequence *sequences[BATCH_SPANS_MAX];
    int32_t *tokens; /* random: text_length of them for each sequence */
    size_t text_length;
    uint64_t seed;
    struct error error;
};

struct results {
    double startup_seconds, prefill_tps, decode_tps, read_bytes_per_second;
};

static const struct option_spec bench_options[] = {
    {"prefill", "N", option_unsigned, offsetof(struct bench, n_prefill),
     "tokens in the prompt (512); 0 skips it", NULL},
    {"decode", "N", option_unsigned, offsetof(struct bench, n_decode),
     "tokens to generate (128); 0 skips it", NULL},
    {"depth", "N", option_unsigned, offsetof(struct bench, depth),
     "tokens already in the cache for both (0)", NULL},
    {"sequences", "N", option_unsigned, offsetof(struct bench, n_sequences),
     "sequences to decode together (1)", NULL},
    {"repeats", "N", option_unsigned, offsetof(struct bench, n_repeats),
     "runs to take the median of (5)", NULL},
    {0},
};

static void bench_done(struct bench *bench) {
    free(bench->tokens);
    for (size_t i = 0; i < ELEMENTSOF(bench->sequences); i++)
        sequence_free(bench->sequences[i]);
    engine_free(bench->engine);
    device_free(bench->device);
    model_free(bench->model);
    gguf_free(bench->gguf);
}

static double seconds_since(usec_t start_usec) {
    return usec_to_seconds(now_usec(CLOCK_MONOTONIC) - start_usec + 1);
}

static struct span span_of(const struct bench *bench, size_t index, size_t end) {
    size_t n_done = sequence_length(bench->sequences[index]);
    uint32_t n = (uint32_t)MIN(end - n_done, engine_batch_size(bench->engine));

    return (struct span){bench->sequences[index],
                         bench->tokens + index * bench->text_length + n_done, .n_tokens = n,
                         .n_outputs = n_done + n == end};
}

/* Runs one step, and waits for the best next token of each span that has an output. */
static int step(struct bench *bench, const struct span *spans, size_t n_spans) {
    int r = engine_step(bench->engine, spans, n_spans, &bench->error);

    for (size_t i = 0; r >= 0 && i < n_spans && spans[i].n_outputs > 0; i++)
        r = engine_top(bench->engine, i, &(struct scored_token){0}, 1, &bench->error);
    return r;
}

/* Evaluates one sequence's tokens from its end up to `end`. */
static int evaluate(struct bench *bench, size_t index, size_t end) {
    int r = 0;

    while (r >= 0 && sequence_length(bench->sequences[index]) < end) {
        const struct span span = span_of(bench, index, end);

        r = step(bench, &span, 1);
    }
    return r;
}

static int start_engine(struct bench *bench) {
    const struct model_info *info = model_info(bench->model);
    uint64_t decoded = (uint64_t)bench->depth + bench->n_decode + 1;
    uint64_t needed = MAX((uint64_t)bench->depth + bench->n_prefill, STARTUP_TOKENS);
    uint32_t usual = MIN(info->trained_context_length, CONTEXT_LENGTH_DEFAULT);
    int r;

    bench->text_length = MAX(needed, decoded);
    needed = MAX(needed, (bench->n_sequences - 1) * ROUND_UP(decoded, PAGE_TOKENS) + decoded);

    const struct engine_options options = {
        .device = bench->device,
        .context_length =
            bench->options.context_length ?: (uint32_t)MIN(MAX(needed, usual), UINT32_MAX),
        .n_parallel = MAX(bench->options.n_parallel, bench->n_sequences),
        .kv_cache = bench->options.kv_cache,
        .backend.n_threads = bench->options.n_threads,
    };
    r = engine_new(bench->model, &options, &bench->engine, &bench->error);
    for (size_t i = 0; r >= 0 && i < bench->n_sequences; i++)
        r = sequence_new(bench->engine, &bench->sequences[i], &bench->error);
    if (r < 0)
        return r;
    if (needed > engine_context_length(bench->engine))
        return error_set(&bench->error, E2BIG, "the benchmark needs a context of %llu tokens",
                         (unsigned long long)needed);
    bench->tokens = calloc(bench->n_sequences * bench->text_length, sizeof(*bench->tokens));
    if (!bench->tokens)
        return error_oom(&bench->error);
    for (size_t i = 0; i < bench->n_sequences * bench->text_length; i++)
        bench->tokens[i] = (int32_t)random_below(&bench->seed, info->n_vocabulary);
    return evaluate(bench, 0, STARTUP_TOKENS);
}

/* Leaves the first n sequences with `depth` tokens, and the device idle. */
static int go_to_depth(struct bench *bench, size_t n) {
    int r = 0;

    for (size_t i = 0; r >= 0 && i < n; i++) {
        (void)sequence_rewind(bench->sequences[i], bench->depth);
        r = evaluate(bench, i, bench->depth);
    }
    return r;
}

static int measure_prefill(struct bench *bench, double *ret_tps) {
    int r = go_to_depth(bench, 1);
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);

    if (r >= 0)
        r = evaluate(bench, 0, bench->depth + bench->n_prefill);
    *ret_tps = bench->n_prefill / seconds_since(start_usec);
    return r;
}

static int decode_all(struct bench *bench) {
    struct span spans[BATCH_SPANS_MAX];

    for (size_t i = 0; i < bench->n_sequences; i++)
        spans[i] = span_of(bench, i, sequence_length(bench->sequences[i]) + 1);
    return step(bench, spans, bench->n_sequences);
}

/* Decodes as a greedy reply does, but feeds random tokens back. A model with random weights would
 * repeat one token, whose experts would then stay in the processor's cache. */
static int measure_decode(struct bench *bench, double *ret_tps) {
    int r = go_to_depth(bench, bench->n_sequences);

    if (r >= 0)
        r = decode_all(bench);

    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    for (size_t i = 0; i < bench->n_decode && r >= 0; i++)
        r = decode_all(bench);
    *ret_tps = (double)bench->n_decode * bench->n_sequences / seconds_since(start_usec);
    return r;
}

static int measure_read(struct bench *bench, double *ret_bytes_per_second) {
    return engine_measure_read(bench->engine, ret_bytes_per_second, &bench->error);
}

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

static int median_of(struct bench *bench, int (*measure)(struct bench *, double *), double *ret) {
    double samples[REPEATS_MAX];
    size_t n = bench->n_repeats;

    for (size_t i = 0; i < n; i++) {
        int r = measure(bench, &samples[i]);

        if (r < 0)
            return r;
    }
    qsort(samples, n, sizeof(*samples), compare_doubles);
    *ret = (samples[(n - 1) / 2] + samples[n / 2]) / 2;
    return 0;
}

static int measure_all(struct bench *bench, usec_t start_usec, struct results *results) {
    int r = start_engine(bench);

    results->startup_seconds = seconds_since(start_usec);
    if (r >= 0 && bench->n_prefill > 0)
        r = median_of(bench, measure_prefill, &results->prefill_tps);
    if (r >= 0 && bench->n_decode > 0)
        r = median_of(bench, measure_decode, &results->decode_tps);
    if (r >= 0 && bench->n_decode > 0)
        r = median_of(bench, measure_read, &results->read_bytes_per_second);
    return r;
}

/* Counts the weights that one token reads, once for each step, and the KV cache as it is halfway
 * through the run. Several sequences may read more experts than that. */
static double decode_bytes_per_second(const struct bench *bench, const struct results *results) {
    const struct model_info *info = model_info(bench->model);
    double n_positions = bench->depth + bench->n_decode / 2.0;

    return results->decode_tps * ((double)info->weight_bytes_per_token / bench->n_sequences +
                                  (double)info->cache_bytes_per_token * n_positions);
}

static const char *device_name(const struct bench *bench) {
    return bench->device ? device_info(bench->device)->name : "CPU";
}

static int print_json(const struct bench *bench, const struct results *results) {
    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    double achieved = decode_bytes_per_second(bench, results);

    json_set_string(json, "model", bench->options.model);
    json_set_string(
        json, "device",
        device_kind_to_string(bench->device ? device_info(bench->device)->kind : DEVICE_CPU));
    json_set_string(json, "device_name", device_name(bench));
    json_set_int(json, "context", engine_context_length(bench->engine));
    json_set_int(json, "depth", bench->depth);
    json_set_int(json, "sequences", bench->n_sequences);
    json_set_int(json, "prefill_tokens", bench->n_prefill);
    json_set_int(json, "decode_tokens", bench->n_decode);
    json_set_double(json, "startup_ms", results->startup_seconds * 1000);
    json_set_double(json, "prefill_tps", results->prefill_tps);
    json_set_double(json, "decode_tps", results->decode_tps);
    json_set_double(json, "decode_bytes_per_second", achieved);
    json_set_double(json, "read_bytes_per_second", results->read_bytes_per_second);
    json_set_double(json, "bandwidth_share", achieved / results->read_bytes_per_second);
    return json_print(stdout, json);
}

static int print_text(const struct bench *bench, const struct results *results) {
    const struct model_info *info = model_info(bench->model);
    double achieved = decode_bytes_per_second(bench, results);

    printf("model      %s (%s, %s)\n", PRINTABLE(bench->options.model), info->architecture,
           FORMAT_BYTES(info->weight_bytes));
    printf("device     %s\n", PRINTABLE(device_name(bench)));
    printf("start-up   %.0f ms\n", results->startup_seconds * 1000);
    if (bench->n_prefill > 0)
        printf("prefill    %.1f tokens/s (%u tokens at depth %u)\n", results->prefill_tps,
               bench->n_prefill, bench->depth);
    if (bench->n_decode > 0) {
        printf("decode     %.1f tokens/s (%u tokens at depth %u)\n", results->decode_tps,
               bench->n_decode, bench->depth);
        if (bench->n_sequences > 1)
            printf("sequences  %u, whose tokens are added up\n", bench->n_sequences);
        printf("bandwidth  %.1f GB/s, %.0f%% of a plain read (%.1f GB/s)\n", achieved / 1e9,
               100 * achieved / results->read_bytes_per_second,
               results->read_bytes_per_second / 1e9);
    }
    return fflush(stdout) == 0 ? 0 : negative_errno();
}

static int bench_run(struct bench *bench, usec_t start_usec) {
    struct results results = {.prefill_tps = NAN, .decode_tps = NAN, .read_bytes_per_second = NAN};
    int r;

    r = gguf_open(bench->options.model, &bench->gguf, &bench->error);
    if (r >= 0)
        r = model_new(bench->gguf, &bench->model, &bench->error);
    if (r < 0)
        return log_error_errno(r, "%s", bench->error.message);
    r = verb_open_device(&bench->options, &bench->device);
    if (r < 0)
        return r;
    r = measure_all(bench, start_usec, &results);
    if (r < 0)
        return log_error_errno(r, "%s", bench->error.message);

    r = bench->options.json ? print_json(bench, &results) : print_text(bench, &results);
    return r < 0 ? log_error_errno(r, "cannot write the results: %m") : 0;
}

int verb_bench(int argc, char **argv) {
    usec_t start_usec = now_usec(CLOCK_MONOTONIC);
    _cleanup_(bench_done) struct bench bench = {
        .n_prefill = 512, .n_decode = 128, .n_sequences = 1, .n_repeats = 5};
    const struct command_line command = {
        .name = "berth-worker bench",
        .description = "Time a model's start-up, prefill and decoding, on random tokens.",
        .examples = "berth-worker bench --model model.gguf\n"
                    "berth-worker bench --model model.gguf --depth 4096 --prefill 0 --json",
        .groups =
            (const struct option_group[]){
                {NULL, model_option, &bench.options},
                {NULL, device_options, &bench.options},
                {NULL, context_option, &bench.options},
                {NULL, threads_option, &bench.options},
                {NULL, bench_options, &bench},
                {NULL, json_option, &bench.options},
                {0},
            },
    };
    int r;

    r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (bench.n_repeats < 1 || bench.n_repeats > REPEATS_MAX) {
        log_error("--repeats must be from 1 to %d", REPEATS_MAX);
        return EXIT_USAGE;
    }
    if (bench.n_sequences < 1 || bench.n_sequences > BATCH_SPANS_MAX) {
        log_error("--sequences must be from 1 to %d", BATCH_SPANS_MAX);
        return EXIT_USAGE;
    }
    return bench_run(&bench, start_usec) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
