/* What to tell a person whose desktop keeps the release rule from being exact. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

/* Appends the cause of doubt on a card of the status, and how to get the exact rule back. Appends
 * nothing if the rule is exact there. */
void view_doubt_advice(struct buffer *out, const cJSON *card, uint64_t doubt_max_bytes);
