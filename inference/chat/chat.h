/* From a conversation to a prompt, through the template in the model's file. */
#pragma once

#include "inference/chat/reply.h"
#include "inference/grammar/trie.h"

struct chat;

/* Succeeds even if the template is not understood, because the model can still complete text. */
int chat_new(const struct gguf *gguf, const struct tokenizer *tokenizer, struct chat **ret,
             struct error *error);
void chat_free(struct chat *chat);

struct chat_info {
    bool has_template;
    bool calls_tools;     /* it can be offered tools, in its own format or the generic one */
    struct error problem; /* why the template cannot be used; empty if it can */
};

const struct chat_info *chat_info(const struct chat *chat);
/* The vocabulary, for the replies that follow a grammar. */
struct token_trie *chat_trie(struct chat *chat);

struct conversation {
    const cJSON *messages;  /* in OpenAI's form */
    const cJSON *variables; /* more for the template; may be NULL */
    const cJSON *tools;     /* checked, or NULL */
    size_t max_tokens;      /* a conversation that is sure to take more may be refused */

    enum conversation_end {
        END_WITH_NEW_REPLY,
        END_IN_LAST_MESSAGE, /* which is the assistant's, and which the model continues */
        END_AS_IT_STANDS,
    } end;
};

struct chat_turn {
    struct prompt prompt;
    struct reply_format format; /* all but `is_json` */
    bool has_generic_tools;     /* the template does not teach the model how to call them */
    struct buffer opening;      /* the start of the answer, which the prompt already holds */
};

/* Fills a zeroed turn. -EINVAL for messages that are wrong or that the template refuses,
 * -EMSGSIZE for a conversation that is too long, and -EOPNOTSUPP if the template fails. */
int chat_render(const struct chat *chat, const struct conversation *conversation,
                struct chat_turn *turn, struct error *error);
void chat_turn_done(struct chat_turn *turn);
