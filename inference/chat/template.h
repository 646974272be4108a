/* Finds and parses a model's chat template. Published files may hold Jinja, only the name of a
 * format, or nothing; and some have a second template for conversations with tools. */
#pragma once

#include "inference/chat/jinja/jinja.h"

struct chat_template {
    const char *source;  /* never NULL; it lives as long as the model's file */
    struct jinja *jinja; /* NULL if the template cannot be used */
    struct error problem;
    bool is_known; /* the model has a chat format of its own, which a base model has not */
    const char *const *spelled_markers; /* for struct prompt */
};

enum template_use {
    TEMPLATE_PLAIN,
    TEMPLATE_WITH_TOOLS,
    N_TEMPLATE_USES,
};

/* Fills a zeroed struct. A template that cannot be used is no failure: `problem` then says why. */
int chat_template_load(const struct gguf *gguf, const struct tokenizer *tokenizer,
                       enum template_use use, struct chat_template *template, struct error *error);
void chat_template_done(struct chat_template *template);
