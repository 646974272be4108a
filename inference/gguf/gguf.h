/* Reading a GGUF model, which is untrusted: its metadata, and where its tensors are.
 *
 * Opening reads the header alone, and checks every count, size and offset in it. What the values
 * mean, and whether shapes suit each other, is for the caller to check. Every error is one line
 * that starts with the file's name: -EBADMSG for a damaged file, -EOPNOTSUPP for a sound one that
 * cannot be used. An open model never changes, so threads may share it. */
#pragma once

#include "common/error.h"
#include "inference/gguf/types.h"

struct gguf;

/* `fds` are the model's files in split order, and stay the caller's. `name` is for messages. */
int gguf_open_fds(const int *fds, size_t n_fds, const char *name, struct gguf **ret,
                  struct error *error);
/* For a split model, the path may name any of its parts. */
int gguf_open(const char *path, struct gguf **ret, struct error *error);
void gguf_free(struct gguf *gguf);
DEFINE_CLEANUP(struct gguf *, gguf_free);

const char *gguf_name(const struct gguf *gguf);
/* The memory that the open file takes, apart from its tensors' data. */
uint64_t gguf_memory_bytes(const struct gguf *gguf);
/* Whether a file has been written to since it was opened, so that the header no longer describes
 * the tensors. Renaming another file over it is no change. */
bool gguf_has_changed(const struct gguf *gguf);

/* error_set(), with the file's name in front. */
#define gguf_error(gguf, error, code, format, ...) \
    error_set(error, code, "%s: " format, gguf_name(gguf), ##__VA_ARGS__)

/* Metadata. A getter returns 1 with the value. For a missing key it leaves *ret alone and returns
 * 0, or fails if the key is required. A value of the wrong type or range is an error. */

enum gguf_need {
    GGUF_OPTIONAL,
    GGUF_REQUIRED,
};

/* Takes an integer of any width. */
int gguf_get_u32(const struct gguf *gguf, const char *key, enum gguf_need need, uint32_t *ret,
                 struct error *error);
/* Also takes an array of n_layers integers, and then gives the one for `layer`. */
int gguf_get_layer_u32(const struct gguf *gguf, const char *key, enum gguf_need need,
                       uint32_t layer, uint32_t n_layers, uint32_t *ret, struct error *error);
/* Takes finite values only. */
int gguf_get_float(const struct gguf *gguf, const char *key, enum gguf_need need, float *ret,
                   struct error *error);
int gguf_get_bool(const struct gguf *gguf, const char *key, enum gguf_need need, bool *ret,
                  struct error *error);
/* The string lives as long as the model, and may hold any bytes. */
int gguf_get_string(const struct gguf *gguf, const char *key, enum gguf_need need, const char **ret,
                    struct error *error);

/* Like gguf_get_string(), for a string that may hold a NUL. It is terminated as well. */
int gguf_get_text(const struct gguf *gguf, const char *key, enum gguf_need need,
                  struct gguf_string *ret, struct error *error);

int gguf_get_array(const struct gguf *gguf, const char *key, enum gguf_need need,
                   enum gguf_type item_type, struct gguf_array *ret, struct error *error);
/* Each takes the next item, which must exist, from an array of that type. */
struct gguf_string gguf_array_take_string(struct gguf_array *array);
int32_t gguf_array_take_i32(struct gguf_array *array);
float gguf_array_take_float(struct gguf_array *array);

/* Tensors. Each lies whole inside its file, overlaps no other, has a name of its own, and has
 * rows that are whole blocks. Its type may be one that block_format_of() does not know: its size
 * is then 0, and whoever needs it refuses it. */

/* Returns NULL if there is no such tensor. */
const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name);
/* Returns all the tensors, in order of name. */
const struct gguf_tensor *gguf_tensors(const struct gguf *gguf, size_t *ret_count);
