/* Small random models in memory, with whatever a test wants wrong or different. */
#pragma once

#include "fixtures/models/random/plan.h"
#include "inference/gguf/gguf.h"
#include "inference/model/model.h"

/* Sets a key, or with a type of 0 removes it. */
struct key_edit {
    const char *key;
    enum value_type type;
    double number;
    const char *text;
    uint32_t items[3]; /* of an array, up to the first 0 */
};

struct sample_edits {
    const char *file_name; /* else "m.gguf" */
    struct key_edit key;
    void (*edit_tensor)(struct planned_tensor *tensor); /* sees each in turn */
};

struct sample {
    struct gguf *gguf;
    struct model *model;
    int status; /* of model_new() */
    struct error error;
};

/* Two layers of llama, 64 wide, with 100 tokens. `mix` is a name such as "F32". */
struct recipe sample_recipe(const char *mix);

struct sample sample_make(struct recipe recipe, struct sample_edits edits);
void sample_done(struct sample *sample);
#define _cleanup_sample_ _cleanup_(sample_done)

/* An edit_tensor() that gives the second layer twice as many KV heads. */
void double_the_last_kv_heads(struct planned_tensor *tensor);
