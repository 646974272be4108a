/* A bar on standard error while a model loads. It is drawn only on a terminal, and only while
 * this process is in its foreground. */
#pragma once

#include "common/macro.h"

void progress_show(const char *label, uint64_t done_bytes, uint64_t total_bytes);
/* Call this before anything else is written. */
void progress_clear(void);
