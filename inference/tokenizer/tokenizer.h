/* Text to token ids and back, with the vocabulary of a GGUF file. A tokenizer never changes once
 * it is made, so threads may share one. */
#pragma once

#include "common/buffer.h"
#include "inference/gguf/gguf.h"
#include "inference/tokenizer/info.h"
#include "inference/tokenizer/tokens.h"

struct tokenizer;

/* Borrows from `gguf`, which must outlive it. -ENODATA for a file with no vocabulary, and
 * -EOPNOTSUPP for a kind of tokenizer or a split rule that is not known. The error names the file.
 */
int tokenizer_new(const struct gguf *gguf, struct tokenizer **ret, struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);
DEFINE_CLEANUP(struct tokenizer *, tokenizer_free);

/* Makes the same two refusals as tokenizer_new(), without loading the vocabulary. Also returns
 * -EBADMSG if the model has weights for fewer tokens than the vocabulary holds. */
int tokenizer_check(const struct gguf *gguf, uint32_t n_model_tokens, struct error *error);

/* About the memory that tokenizer_new() would take; 0 for a file with no vocabulary. */
uint64_t tokenizer_memory_bytes(const struct gguf *gguf);

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer);

/* Text that remembers who wrote each part. A zeroed struct is empty, and a failed allocation
 * surfaces in tokenizer_encode_prompt().
 *
 * A marker, such as <|im_start|>, [INST] or <think>, becomes its own token only where all of it is
 * markup. Otherwise the parts are tokenised as one string, wherever the joins fall.
 *
 * Some models have no token for a marker, and know it as a run of ordinary ones. Where such a
 * marker is not all markup it gets a token for each character, which is another run. */
struct prompt {
    struct buffer text;
    struct buffer is_markup;            /* a flag for each byte of the text */
    const char *const *spelled_markers; /* borrowed, ASCII, NULL-terminated; may be NULL */
};

void prompt_add_markup(struct prompt *prompt, const char *markup);          /* the template's */
void prompt_add_text(struct prompt *prompt, const char *text, size_t size); /* anybody else's */
void prompt_done(struct prompt *prompt);
#define _cleanup_prompt_ _cleanup_(prompt_done)

/* These append to `out`, and add neither `bos` nor `eos`. The text may hold any bytes. They return
 * 0, -ENOMEM, or -E2BIG for a gibibyte or more. tokenizer_encode() yields no control token. */
int tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t size,
                     struct tokens *out);
int tokenizer_encode_prompt(const struct tokenizer *tokenizer, const struct prompt *prompt,
                            struct tokens *out);

/* A quick lower bound on the tokens that a text takes, whatever stands around it. */
size_t tokenizer_fewest_tokens(const struct tokenizer *tokenizer, const char *text, size_t size);
/* Like tokenizer_encode_prompt(), but returns -EMSGSIZE if `out` would hold more than n_max tokens.
 * It tokenises no more than that, however long the prompt is. */
int tokenizer_encode_at_most(const struct tokenizer *tokenizer, const struct prompt *prompt,
                             size_t n_max, struct tokens *out);

/* The bytes that a token stands for, which may be part of a character; for a control token, its
 * spelling. Empty for an id outside the vocabulary. */
struct gguf_string tokenizer_piece(const struct tokenizer *tokenizer, int32_t id);

/* Whether the token is a signal to the model, such as <|im_start|>, and not for people to read. */
bool tokenizer_is_control(const struct tokenizer *tokenizer, int32_t id);
/* Whether the token ends a reply: the end of the text, or of a turn. */
bool tokenizer_is_end(const struct tokenizer *tokenizer, int32_t id);
/* The control or added token with this spelling, or TOKEN_NONE. */
int32_t tokenizer_find_marker(const struct tokenizer *tokenizer, const char *spelling);
