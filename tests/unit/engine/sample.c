#include "tests/unit/engine/sample.h"

#include "common/text.h"
#include "tests/unit/gguf/memory-file.h"

struct recipe sample_recipe(const char *mix) {
    struct recipe recipe = {
        .width = 64,
        .ffn_width = 96,
        .n_layers = 2,
        .n_heads = 4,
        .n_kv_heads = 2,
        .head_size = 16,
        .n_vocabulary = 100,
        .n_experts = 6,
        .n_experts_used = 2,
        .context_length = 1024,
    };

    while (!streq(mix_names[recipe.mix], mix))
        recipe.mix++;
    return recipe;
}

static void set_array(struct header *header, struct key_edit edit) {
    size_t count = 0;

    while (count < ELEMENTSOF(edit.items) && edit.items[count] != 0)
        count++;
    header_begin_array(header, edit.key, VALUE_I32, count);
    for (size_t i = 0; i < count; i++)
        header_put_integer(header, edit.items[i], 4);
}

static void edit_key(struct header *header, struct key_edit edit) {
    char *old = memmem(header->entries.data, header->entries.size, edit.key, strlen(edit.key));

    if (old)
        *old = 'x';
    if (edit.type == VALUE_ARRAY)
        set_array(header, edit);
    else if (edit.type == VALUE_STRING)
        header_set_string(header, edit.key, edit.text);
    else if (edit.type == VALUE_F32)
        header_set_float(header, edit.key, (float)edit.number);
    else if (edit.type != 0) {
        header_begin(header, edit.key, edit.type);
        header_put_integer(header, (uint64_t)edit.number, edit.type == VALUE_BOOL ? 1 : 4);
    }
}

static void append_weights(struct buffer *data, const struct planned_tensor *tensor) {
    size_t size = ROUND_UP(tensor->size_bytes, HEADER_ALIGNMENT);
    struct block_format format = block_format_of(tensor->type);
    _cleanup_free_ void *blocks = calloc(1, size);

    assert_non_null(blocks);
    if (format.values > 0 && tensor->type != TENSOR_I32)
        weights_fill(blocks, tensor->size_bytes / format.bytes, tensor->type, tensor->distribution,
                     data->size);
    buffer_append(data, blocks, size);
}

struct sample sample_make(struct recipe recipe, struct sample_edits edits) {
    _cleanup_header_ struct header header = {0};
    _cleanup_(plan_clear) struct plan plan = {0};
    _cleanup_buffer_ struct buffer data = {0};
    _cleanup_close_ int fd = -EBADF;
    struct sample sample = {0};

    plan_metadata(&recipe, &header);
    if (edits.key.key)
        edit_key(&header, edits.key);
    assert_int_equal(plan_tensors(&recipe, &plan), 0);
    for (struct planned_tensor *tensor = plan.tensors; tensor < plan.tensors + plan.n_tensors;
         tensor++) {
        if (edits.edit_tensor)
            edits.edit_tensor(tensor);
        header_add_tensor(&header, tensor->name, tensor->type, tensor->shape, tensor->n_dimensions,
                          data.size);
        append_weights(&data, tensor);
    }

    fd = memory_file(&header, 0);
    assert_int_equal(write_all(fd, data.data, data.size), 0);
    if (gguf_open_fds(&fd, 1, edits.file_name ?: "m.gguf", &sample.gguf, &sample.error) < 0)
        fail_msg("%s", sample.error.message);
    sample.status = model_new(sample.gguf, &sample.model, &sample.error);
    return sample;
}

void sample_done(struct sample *sample) {
    model_free(sample->model);
    gguf_free(sample->gguf);
}

void double_the_last_kv_heads(struct planned_tensor *tensor) {
    if (streq(tensor->name, "blk.1.attn_k.weight") || streq(tensor->name, "blk.1.attn_v.weight")) {
        tensor->shape[1] *= 2;
        tensor->size_bytes *= 2;
    }
}
