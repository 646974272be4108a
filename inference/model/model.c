#include "inference/model/model.h"

#include "common/text.h"
#include "inference/arch/arch.h"
#include "inference/arch/draft.h"
#include "inference/program/batch.h"

/* A GPU needs large batches to fill its units. The CPU gains nothing past 256, and can be
 * interrupted only between batches. */
#define GPU_SLICE_SIZE 512
#define CPU_SLICE_SIZE 256
/* An expert gets only a few of a slice's tokens, which do not repay reading its weights. */
#define EXPERT_BATCH_SLICES 4

/* The logits of this many rows are computed in one pass, even for a single sequence. */
#define LOGIT_ROWS_MIN 8

#define ENCODER_CONTEXT_MAX 8192 /* the largest batch that the GPU's kernels take */
/* Texts to embed are short, and come many in a request. */
#define PARALLEL_FOR_EMBEDDING 16

#define WAY_OUT "; serve it with: berthctl run -- llama-server --model "

const char *const kv_cache_names[] = {[KV_CACHE_F16] = "f16", [KV_CACHE_Q8] = "q8", NULL};

struct model {
    const struct gguf *gguf;
    const struct architecture *architecture;
    struct parameters parameters;
    struct model_info info;
};

const char *const speculation_names[] = {"auto", "off", "lookup", "mtp", NULL};

/* Each running sequence may need a checkpoint. The rest are for conversations between their turns.
 */
static uint32_t count_slots(uint32_t n_parallel) {
    return 2 * n_parallel + 4;
}

static void size_batches(const struct parameters *p, uint32_t slice_size, struct program *program) {
    uint32_t n_slices = p->layers[p->n_layers - 1].n_experts > 0 ? EXPERT_BATCH_SLICES : 1;

    program->slice_size = MIN(slice_size, program->context_length);
    program->batch_size = MIN(n_slices * slice_size, program->context_length);
    program->n_logit_rows = MIN(MAX(program->n_parallel, LOGIT_ROWS_MIN), program->batch_size);
}

/* The sequences share one context's worth of pages.
 * Sliding layers get a store of their own if that takes fewer pages. It holds a window for each
 * running sequence and for two others, and one batch. */
static void size_stores(const struct parameters *p, struct program *program) {
    uint64_t n_window_pages;

    for (size_t i = 0; i < p->n_layers; i++)
        program->window = MAX(program->window, p->layers[i].window);
    program->n_slots = count_slots(program->n_parallel);
    program->n_pages[STORE_PAGES] = DIV_ROUND_UP(program->context_length, PAGE_TOKENS);
    n_window_pages =
        (program->n_parallel + 2) * (DIV_ROUND_UP((uint64_t)program->window, PAGE_TOKENS) + 2) +
        program->batch_size / PAGE_TOKENS;
    if (program->window > 0 && n_window_pages < program->n_pages[STORE_PAGES])
        program->n_pages[STORE_WINDOW_PAGES] = (uint32_t)n_window_pages;
}

/* An encoder takes each text whole, so a batch must hold the longest. Positions past its training
 * mean nothing to it. Its keys and values last for one layer, and each text has pages of its own.
 */
static void size_for_encoder(const struct parameters *p, struct program *program) {
    program->context_length =
        MIN(MIN(program->context_length, p->context_length), ENCODER_CONTEXT_MAX);
    program->batch_size = program->slice_size = MAX(program->context_length, GPU_SLICE_SIZE);
    program->n_logit_rows = 1;
    program->cache_type = TENSOR_F16;
    program->n_pages[STORE_PAGES] =
        MAX(DIV_ROUND_UP(program->batch_size, PAGE_TOKENS) + 1, 2 * program->n_parallel);
    program->n_pages[STORE_WINDOW_PAGES] = program->window = 0;
}

static size_t count_keeping_ops(const struct program *program) {
    size_t n = program->n_ops;

    while (n > 0 && !op_writes_state(&program->ops[n - 1]))
        n--;
    return n;
}

/* This is for finding out what rounding to 8 bits costs a model. */
static void make_products_precise(struct program *program) {
    const struct op *op;

    for (size_t i = 0; (op = program_op_at(program, i)); i++)
        if (op_product(op))
            ((struct op_product *)op_product(op))->precise = true;
}

int model_build_program(const struct model *model, struct program_options options,
                        struct program *program, struct error *error) {
    const struct parameters *p = &model->parameters;
    struct builder builder = {
        .gguf = model->gguf, .parameters = p, .program = program, .error = error};

    *program = (struct program){
        .context_length = options.context_length ?: MIN(p->context_length, CONTEXT_LENGTH_DEFAULT),
        .n_parallel = options.n_parallel
                          ?: p->pooling == POOLING_NONE ? PARALLEL_DEFAULT
                                                        : PARALLEL_FOR_EMBEDDING,
        .cache_type = options.kv_cache == KV_CACHE_Q8 ? TENSOR_Q8_0 : TENSOR_F16,
    };
    if (options.context_length > CONTEXT_LENGTH_MAX)
        return gguf_error(model->gguf, error, EINVAL,
                          "a context of %u tokens is too long: the most for this model is %u",
                          options.context_length, CONTEXT_LENGTH_MAX);
    if (options.n_parallel > BATCH_SPANS_MAX)
        return error_set(error, EINVAL, "%u requests cannot run at once: the most is %d",
                         options.n_parallel, BATCH_SPANS_MAX);
    size_batches(p, options.for_gpu ? GPU_SLICE_SIZE : CPU_SLICE_SIZE, program);
    size_stores(p, program);
    if (p->is_encoder)
        size_for_encoder(p, program);

    builder_start(&builder);
    for (; builder.layer < p->n_layers && builder.status >= 0; builder.layer++)
        model->architecture->describe_layer(&builder);
    builder_add_head(&builder);
    if (options.speculation == SPECULATION_AUTO || options.speculation == SPECULATION_MTP)
        add_draft_block(&builder, model->architecture);
    if (options.speculation == SPECULATION_MTP && program->n_draft_ops == 0)
        builder_fail(&builder, EINVAL, "it has no draft block, which --speculate mtp needs");
    if (builder_finish(&builder) < 0)
        return builder.status;

    program->n_keeping_ops = count_keeping_ops(program);
    if (streq(getenv("BERTH_PRECISE") ?: "", "1"))
        make_products_precise(program);
    return 0;
}

static int find_architecture(struct model *model, struct error *error) {
    const char *name;
    int r;

    r = gguf_get_string(model->gguf, "general.architecture", GGUF_REQUIRED, &name, error);
    if (r < 0)
        return r;
    model->architecture = architecture_find(name);
    if (model->architecture)
        return 0;
    if (streq(name, "clip"))
        return gguf_error(model->gguf, error, EINVAL,
                          "it holds only a model's encoder for images or sound (an mmproj file); "
                          "name the model's main file instead");
    return gguf_error(model->gguf, error, EOPNOTSUPP, "the \"%.40s\" architecture is not supported",
                      name);
}

static uint64_t matrix_bytes_per_token(const struct op *op) {
    const struct op_product *product = op_product(op);
    uint64_t bytes = 0;

    for (size_t i = 0; product && i < product_n_matrices(product); i++)
        bytes += product->matrices[i]->bytes / product->matrices[i]->depth *
                 product_slots_per_token(product);
    return bytes;
}

static struct model_info summarize(const struct model *model, const struct program *program) {
    struct model_info info = {
        .architecture = model->architecture->name,
        .n_vocabulary = program_logits(program)->columns,
        .width = model->parameters.width,
        .n_layers = model->parameters.n_layers,
        .trained_context_length = model->parameters.context_length,
        .pooling = model->parameters.pooling,
        .is_encoder = model->parameters.is_encoder,
        .text_end = model->parameters.text_end,
        .caveat = model->parameters.caveat,
        .weight_bytes_per_token = matrix_bytes_per_token(&program->to_logits),
    };

    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++) {
        info.weight_bytes_per_token += matrix_bytes_per_token(op);
        if (op->kind == OP_ATTENTION && op->attention.keys && op->attention.window == 0)
            info.cache_bytes_per_token +=
                2 * tensor_layer_bytes(op->attention.key_cache) / PAGE_TOKENS;
    }
    for (size_t i = 0; i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];

        if (tensor->fd >= 0) {
            info.n_parameters += (uint64_t)tensor->columns * tensor->rows * tensor->depth;
            info.weight_bytes += tensor->bytes;
        }
    }
    return info;
}

static int model_check(struct model *model, struct error *error) {
    _cleanup_(program_done) struct program program = {0};
    int r;

    r = find_architecture(model, error);
    if (r < 0)
        return r;
    r = parameters_read(model->gguf, model->architecture->name, &model->architecture->own_keys,
                        &model->parameters, error);
    if (r < 0)
        return r;
    r = model_build_program(model, (struct program_options){.speculation = SPECULATION_OFF},
                            &program, error);
    if (r < 0)
        return r;
    model->info = summarize(model, &program);
    return 0;
}

int model_error_add_way_out(const struct gguf *gguf, int code, struct error *error) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+,-./:@_";
    const char *name = gguf_name(gguf);
    const char *quote = name[strspn(name, plain)] ? "'" : "";

    if (code != -EOPNOTSUPP || !error)
        return code;
    /* Users paste this command into a shell. So FILE replaces a name that would be cut short, or
     * that single quotes cannot make safe. */
    size_t size = strlen(error->message) + strlen(WAY_OUT) + strlen(name) + 2 * strlen(quote);
    if (size >= sizeof(error->message) || strchr(name, '\''))
        name = "FILE";
    return error_set(error, code, "%s" WAY_OUT "%s%s%s", error->message, quote, name, quote);
}

int model_new(const struct gguf *gguf, struct model **ret, struct error *error) {
    _cleanup_(model_freep) struct model *model = calloc(1, sizeof(*model));
    int r;

    if (!model)
        return error_oom(error);
    model->gguf = gguf;
    r = model_check(model, error);
    if (r < 0)
        return model_error_add_way_out(gguf, r, error);
    *ret = TAKE_PTR(model);
    return 0;
}

void model_free(struct model *model) {
    if (!model)
        return;
    parameters_done(&model->parameters);
    free(model);
}

const struct model_info *model_info(const struct model *model) {
    return &model->info;
}

const struct gguf *model_file(const struct model *model) {
    return model->gguf;
}
