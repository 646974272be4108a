/* From a conversation to a prompt, through the template in the model's file.
 * Threads may share a chat. */
#pragma once

#include "inference/chat/reply.h"
#include "inference/tokenizer/tokenizer.h"

struct chat;

/* Succeeds even if the template is not understood, because the model can still complete text. */
int chat_new(const struct gguf *gguf, const struct tokenizer *tokenizer, struct chat **ret,
             struct error *error);
void chat_free(struct chat *chat);

struct chat_info {
    bool has_template;
    bool calls_tools;     /* in a form that is understood */
    struct error problem; /* why the template cannot be used; empty if it can */
};

const struct chat_info *chat_info(const struct chat *chat);

struct conversation {
    const cJSON *messages;  /* as the client sent them */
    const cJSON *variables; /* more for the template; may be NULL */
    const cJSON *tools;     /* checked, or NULL */
    bool must_call;
    bool single_call;      /* the reply ends with its first call */
    const char *tool_name; /* the one that it must call, or NULL for any */
};

struct chat_turn {
    struct prompt prompt;
    struct reply_format format;
    struct buffer opening; /* the start of the reply, which the prompt already holds */
};

/* Fills a zeroed turn. -EINVAL for messages that are wrong or that the template refuses, and
 * -EOPNOTSUPP if the template fails. */
int chat_render(const struct chat *chat, const struct conversation *conversation,
                struct chat_turn *turn, struct error *error);
void chat_turn_done(struct chat_turn *turn);
