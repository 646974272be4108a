#include "inference/model/model.h"

#include "common/text.h"
#include "inference/arch/arch.h"

/* A GPU needs large batches to fill its units. The CPU gains nothing past 256, and can be
 * interrupted only between batches. */
#define GPU_BATCH_SIZE 512
#define CPU_BATCH_SIZE 256

#define WAY_OUT "; serve it with: berthctl run -- llama-server --model "

struct model {
    const struct gguf *gguf;
    const struct architecture *architecture;
    struct parameters parameters;
    struct model_info info;
};

/* The attention operation has no sliding window. It gives the same result as one for as long as the
 * whole context fits in the window, so the shortest window limits the context. */
static uint32_t longest_context(const struct parameters *p) {
    uint32_t longest = CONTEXT_LENGTH_MAX;

    for (size_t i = 0; i < p->n_layers; i++)
        if (p->layers[i].window > 0)
            longest = MIN(longest, p->layers[i].window);
    return longest;
}

int model_build_program(const struct model *model, struct program_options options,
                        struct program *program, struct error *error) {
    const struct parameters *p = &model->parameters;
    struct builder builder = {
        .gguf = model->gguf, .parameters = p, .program = program, .error = error};
    uint32_t longest = longest_context(p);
    uint32_t usual = MIN(p->context_length, CONTEXT_LENGTH_DEFAULT);
    uint32_t batch_size = options.for_gpu ? GPU_BATCH_SIZE : CPU_BATCH_SIZE;

    *program = (struct program){.context_length = options.context_length ?: MIN(usual, longest)};
    program->batch_size = MIN(batch_size, program->context_length);
    if (options.context_length > longest)
        return gguf_error(model->gguf, error, EINVAL,
                          "a context of %u tokens is too long: the most for this model is %u",
                          options.context_length, longest);

    builder_start(&builder);
    for (; builder.layer < p->n_layers && builder.status >= 0; builder.layer++)
        model->architecture->describe_layer(&builder);
    return builder_finish(&builder);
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
        .weight_bytes_per_token = matrix_bytes_per_token(&program->to_logits),
        .cache_bytes_per_token = program_bytes(program, ROLE_STATE) / program->context_length,
    };

    for (size_t i = 0; i < program->n_ops; i++)
        info.weight_bytes_per_token += matrix_bytes_per_token(&program->ops[i]);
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
    r = model_build_program(model, (struct program_options){0}, &program, error);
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
