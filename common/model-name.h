/* What the name of a GGUF file says about it, by llama.cpp's conventions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MODEL_QUANTIZATION_SIZE 32

/* How many parts the name announces, or 0 if it is not the name of a part. For a part,
 * `ret_stem_size` is the size of the path before its numbers. */
size_t model_part_count(const char *path, int *ret_stem_size);
/* Whether this is a file to load a model by: not a later part, a projector or an importance matrix.
 */
bool model_is_main_file(const char *path);
/* Such as "Q4_K_M", or "" if the name does not say. Returns `out`. */
const char *model_quantization(const char *path, char out[static MODEL_QUANTIZATION_SIZE]);
