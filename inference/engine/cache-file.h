/* A file that keeps sequences' state from one worker to the next. docs/batching.md has its format.
 *
 * It holds no tokens. Each page is filed under a hash of the tokens up to its end, so a prefix that
 * several sequences share is stored once, and saving a conversation again adds only its new pages.
 * The file only ever saves time: whatever is wrong with it, it is emptied. */
#pragma once

#include "common/model-files.h"
#include "common/units.h"
#include "inference/engine/engine.h"

#define CACHE_FILE_VERSION 1

struct cache_file;

/* The caller keeps `fd`, which must be a regular file open for reading and writing, and the engine.
 * The file is emptied unless it was written for the same model's files and the same settings. */
int cache_file_open(int fd, uint64_t limit_bytes, const struct engine *engine,
                    const struct model_files *model, struct cache_file **ret, struct error *error);
void cache_file_free(struct cache_file *file);
DEFINE_CLEANUP(struct cache_file *, cache_file_free);

/* Adds what the file lacks of these sequences, in their order, until it is full or the deadline on
 * CLOCK_MONOTONIC has passed. If the first does not fit beside the old contents, those go. */
int cache_file_save(struct cache_file *file, const struct sequence *const *sequences, size_t count,
                    usec_t deadline_usec, struct error *error);

/* How many of these tokens, from the first on, the file has the state of. */
size_t cache_file_find(const struct cache_file *file, const int32_t *tokens, size_t n_tokens);
/* Lengthens a sequence to that many. If the file proves damaged, the sequence is emptied instead.
 * Returns -ENOSPC as sequence_extend() does. Any other failure is the device's. */
int cache_file_restore(struct cache_file *file, struct sequence *sequence, const int32_t *tokens,
                       size_t n_tokens, struct error *error);
