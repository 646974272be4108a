/* OpenAI's messages, checked and put in the form that chat templates expect. */
#pragma once

#include "common/json.h"

/* The most JSON values in the calls' arguments. A body's own limit does not see those that are in
 * strings. */
#define ARGUMENT_VALUES_MAX 500000

/* Roles become markup, since templates build markers from them; content becomes one string; a tool
 * call's arguments become an object. The result borrows from `messages`.
 *
 * -EINVAL names the message that is wrong. Each message and each value in the arguments takes a
 * token, so more of them than `max_tokens` give -EMSGSIZE before they take any memory. */
int messages_normalize(const cJSON *messages, size_t max_tokens, cJSON **ret, struct error *error);
