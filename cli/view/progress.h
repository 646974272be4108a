/* A bar on standard error while a model loads, if that is a terminal and we are in its foreground.
 */
#pragma once

#include "common/macro.h"

/* A zeroed struct shows nothing. */
struct progress {
    bool shown;
};

void progress_show(struct progress *progress, const char *label, uint64_t done_bytes,
                   uint64_t total_bytes);
/* Call it before anything else is written. */
void progress_clear(struct progress *progress);
