/* The closing report of a lease: each pool's peak, and whether it came back. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

/* Appends one sentence for a `freed` or `stuck` message. It holds users' text, unescaped. */
void report_ending(struct buffer *out, const cJSON *ending);
