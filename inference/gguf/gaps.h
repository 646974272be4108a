/* Finds the parts of a model's file that a download has not filled.
 *
 * A downloader that fetches several ranges at once first gives the file its full size. The header
 * is then sound, but what has not arrived reads as zeros, and the model would write nonsense. */
#pragma once

#include "inference/gguf/gguf.h"

/* Returns -EBADMSG if a matrix has a gap. It looks at the file system's holes and at a few thousand
 * samples, so it may miss a small gap in a large file whose zeros were really written. */
int gguf_check_gaps(const struct gguf *gguf, struct error *error);
