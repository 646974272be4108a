/* OpenAI's messages, checked and put in the form that chat templates expect. */
#pragma once

#include "common/json.h"
#include "inference/tokenizer/tokenizer.h"

/* Whether unchecked messages can take as few as `max_tokens`. It allocates nothing. */
bool messages_may_fit(const cJSON *messages, const struct tokenizer *tokenizer, size_t max_tokens);

/* Roles become markup, since templates build markers from them; content becomes one string; a tool
 * call's arguments become an object. The result borrows from `messages`. -EINVAL names the message
 * that is wrong. */
int messages_normalize(const cJSON *messages, cJSON **ret, struct error *error);
