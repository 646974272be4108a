/* model-dump: writes what the engine computes as raw floats, for comparing with references. */
#include "common/fileio.h"
#include "inference/engine/engine.h"
#include "inference/gguf/gguf.h"
#include "inference/verbs/verbs.h"
#include "kernels/cpu/dequantize.h"

struct dump_options {
    const char *tensor;
    bool stepwise, reply_only;
    unsigned decode_from;
};

static const struct option_spec dump_options[] = {
    {"tensor", "NAME", option_string, offsetof(struct dump_options, tensor),
     "write this tensor's weights instead", NULL},
    {"stepwise", NULL, option_bool, offsetof(struct dump_options, stepwise),
     "evaluate a token at a time, as decoding does", NULL},
    {"decode-from", "N", option_unsigned, offsetof(struct dump_options, decode_from),
     "do that only after the first N tokens", NULL},
    {"reply-only", NULL, option_bool, offsetof(struct dump_options, reply_only),
     "of those N, write only the last one's logits", NULL},
    {0},
};

/* main() checks the stream. */
static void write_floats(const float *values, size_t count) {
    (void)fwrite(values, sizeof(*values), count, stdout);
}

static int dump_tensor(const struct gguf *gguf, const char *name, struct error *error) {
    const struct gguf_tensor *tensor = gguf_find_tensor(gguf, name);
    if (!tensor)
        return gguf_error(gguf, error, ENOENT, "it has no tensor %s", name);

    _cleanup_free_ float *row = calloc(tensor->shape[0], sizeof(*row));
    if (!row)
        return error_oom(error);

    uint64_t row_bytes = tensor_row_bytes(tensor->type, tensor->shape[0]);
    for (uint64_t offset = 0; offset < tensor->size_bytes; offset += row_bytes) {
        dequantize(tensor->type, (const char *)tensor->data + offset, tensor->shape[0], row);
        write_floats(row, tensor->shape[0]);
    }
    return 0;
}

/* Evaluates the tokens in batches, or singly after `n_prefilled`, and writes the logits after each.
 */
static int write_logits(struct engine *engine, const int32_t *tokens, size_t n_tokens,
                        size_t n_prefilled, bool reply_only, struct error *error) {
    _cleanup_(sequence_freep) struct sequence *sequence = NULL;

    int r = engine_check_tokens(engine, 0, tokens, n_tokens, error)
                ?: sequence_new(engine, &sequence, error);
    while (r >= 0 && sequence_length(sequence) < n_tokens) {
        size_t n_done = sequence_length(sequence);
        uint32_t n = n_done < n_prefilled
                         ? (uint32_t)MIN(n_prefilled - n_done, engine_batch_size(engine))
                         : 1;
        uint32_t n_outputs = reply_only ? n_done + n >= n_prefilled : n;

        r = engine_step(engine, &(struct span){sequence, tokens + n_done, n, n_outputs}, 1, error);
        for (size_t i = 0; r >= 0 && i < n_outputs; i++) {
            const float *logits;

            r = engine_logits(engine, i, &logits, error);
            if (r >= 0)
                write_floats(logits, model_info(engine_model(engine))->n_vocabulary);
        }
    }
    return r;
}

static int dump_logits(const struct gguf *gguf, const struct verb_options *options,
                       const struct dump_options *dump, struct error *error) {
    _cleanup_buffer_ struct buffer input = {0};
    _cleanup_(device_freep) struct device *device = NULL;
    _cleanup_(model_freep) struct model *model = NULL;
    _cleanup_(engine_freep) struct engine *engine = NULL;

    int r = read_all(STDIN_FILENO, MIB, &input);
    if (r < 0)
        return error_set(error, r, "cannot read the tokens: %m");
    const int32_t *tokens = (const void *)input.data;
    size_t n_tokens = input.size / sizeof(*tokens);

    r = model_new(gguf, &model, error);
    if (r < 0)
        return r;
    r = device_open(&options->device, &device, error);
    if (r < 0)
        return r;
    r = engine_new(model,
                   &(struct engine_options){.device = device,
                                            .context_length = (uint32_t)n_tokens,
                                            .kv_cache = options->kv_cache,
                                            .backend.n_threads = options->n_threads},
                   &engine, error);
    if (r < 0)
        return r;

    size_t n_prefilled = dump->stepwise ? 0 : MIN(dump->decode_from ?: n_tokens, n_tokens);
    return write_logits(engine, tokens, n_tokens, n_prefilled, dump->reply_only, error);
}

int main(int argc, char **argv) {
    _cleanup_(gguf_freep) struct gguf *gguf = NULL;
    struct verb_options options = {0};
    struct dump_options dump = {0};
    struct error error;
    const struct command_line command = {
        .name = "model-dump",
        .description = "Read token ids as int32, and write the logits after each as float32.",
        .groups =
            (const struct option_group[]){
                {NULL, model_option, &options},
                {NULL, dump_options, &dump},
                {NULL, device_options, &options},
                {NULL, context_option, &options},
                {NULL, threads_option, &options},
                {0},
            },
    };

    int r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    r = gguf_open(options.model, &gguf, &error);
    if (r >= 0)
        r = dump.tensor ? dump_tensor(gguf, dump.tensor, &error)
                        : dump_logits(gguf, &options, &dump, &error);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = error_set(&error, errno, "cannot write: %m");
    if (r < 0)
        log_error("%s", error.message);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
