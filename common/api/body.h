/* Parsing a request's JSON body in bounded memory.
 *
 * cJSON takes 80 to 150 bytes for each value, which is too much for a list of token ids that take
 * two bytes each in the body. So those lists stay text, and the number of other values is limited.
 * docs/api.md has the measurements. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

#define API_BODY_MAX_BYTES (32 * MIB) /* what Anthropic's API takes */
#define API_BODY_VALUES_MAX 500000

/* Parses exactly one object. Escapes that cJSON would mishandle are first replaced in `body`.
 * Returns -EBADMSG if it is not valid, -ELOOP past JSON_DEPTH_MAX, or -E2BIG for too many values.
 *
 * A list of whole numbers that is the body's `prompt` or `input`, or an item of that, becomes one
 * raw node. Use the two functions below on those members.
 *
 * A number keeps its spelling in `valuestring` if printing the double would change its meaning: a
 * whole number past 2^53, or one that is written with a fraction, such as 1.0. */
int api_body_parse(struct buffer *body, cJSON **ret);

/* Whether the value is a list that starts with a number. */
bool api_is_token_list(const cJSON *value);
/* Calls `on_id` for each item of any list, with -1 for an item that cannot be a token id. Stops at
 * the first result other than 0, and returns it. */
int api_token_list_visit(const cJSON *list, int (*on_id)(int32_t id, void *userdata),
                         void *userdata);
