#include "inference/gguf/gguf.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/array.h"
#include "common/model-files.h"
#include "common/text.h"
#include "inference/gguf/header.h"

struct gguf_part {
    int fd;
    void *mapping;
    size_t size_bytes;
    struct timespec modified;
};

struct gguf {
    char *name;
    struct gguf_header header; /* of the first part, which has the metadata for all */
    struct gguf_part *parts;
    size_t n_parts;
    struct gguf_tensor *tensors;
    size_t n_tensors;
};

static uint32_t header_get_u32(const struct gguf_header *header, const char *key,
                               uint32_t fallback) {
    const struct gguf_entry *entry = gguf_header_find(header, key);
    uint32_t value;

    return entry && gguf_entry_to_u32(entry, &value) >= 0 ? value : fallback;
}

static int part_check_place(const struct gguf_header *header, size_t index, size_t n_parts,
                            struct error *error) {
    /* A file that was made by joining the parts of a split model has a count of 0. */
    uint32_t count = header_get_u32(header, "split.count", 1) ?: 1;
    uint64_t number = header_get_u32(header, "split.no", 0) + UINT64_C(1);

    if (count == n_parts && number == index + 1)
        return 0;
    return error_set(error, EBADMSG,
                     "it says it is part %" PRIu64 " of %" PRIu32 "; keep a split model's files "
                     "together, with names that end like -00001-of-%05" PRIu32 ".gguf",
                     number, count, count);
}

static int part_map(struct gguf *gguf, struct gguf_part *part, const struct gguf_header *header,
                    struct error *error) {
    void *mapping = mmap(NULL, part->size_bytes, PROT_READ, MAP_PRIVATE, part->fd, 0);
    if (mapping == MAP_FAILED)
        return error_set(error, errno, "cannot map it: %m");
    part->mapping = mapping;

    for (size_t i = 0; i < header->n_tensors; i++) {
        struct gguf_tensor tensor = header->tensors[i];

        tensor.data = (const char *)mapping + tensor.offset_bytes;
        if (ARRAY_APPEND(gguf->tensors, gguf->n_tensors, tensor) < 0)
            return error_oom(error);
    }
    return 0;
}

static int gguf_add_part(struct gguf *gguf, int fd, size_t n_parts, struct error *error) {
    _cleanup_(gguf_header_done) struct gguf_header header = {0};
    size_t index = gguf->n_parts++;
    struct gguf_part *part = &gguf->parts[index];
    struct stat st;

    part->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (part->fd < 0 || fstat(part->fd, &st) < 0)
        return error_set(error, errno, "%m");
    if (!S_ISREG(st.st_mode))
        return error_set(error, EINVAL, "is not a regular file");
    part->size_bytes = (size_t)st.st_size;
    part->modified = st.st_mtim;

    int r = gguf_header_read(&header, part->fd, part->size_bytes, error);
    if (r < 0)
        return r;
    r = part_check_place(&header, index, n_parts, error);
    if (r < 0)
        return r;
    r = part_map(gguf, part, &header, error);
    if (r < 0)
        return r;

    if (index == 0)
        gguf->header = TAKE_VALUE(header, (struct gguf_header){0});
    return 0;
}

static int tensor_compare_names(const void *left, const void *right) {
    return strcmp(((const struct gguf_tensor *)left)->name,
                  ((const struct gguf_tensor *)right)->name);
}

static int gguf_index_tensors(struct gguf *gguf, struct error *error) {
    uint32_t count = header_get_u32(&gguf->header, "split.tensors.count", gguf->n_tensors);
    if (gguf->n_parts > 1 && count != gguf->n_tensors)
        return gguf_error(gguf, error, EBADMSG,
                          "its parts do not belong together: they hold %zu tensors, not %" PRIu32,
                          gguf->n_tensors, count);
    if (gguf->n_tensors == 0)
        return 0;

    qsort(gguf->tensors, gguf->n_tensors, sizeof(*gguf->tensors), tensor_compare_names);
    for (size_t i = 1; i < gguf->n_tensors; i++)
        if (streq(gguf->tensors[i - 1].name, gguf->tensors[i].name))
            return gguf_error(gguf, error, EBADMSG, "damaged: tensor %s appears twice",
                              gguf->tensors[i].name);
    return 0;
}

int gguf_open_fds(const int *fds, size_t n_fds, const char *name, struct gguf **ret,
                  struct error *error) {
    if (n_fds == 0)
        return error_set(error, EBADF, "%s: no file came with the name", name);

    _cleanup_(gguf_freep) struct gguf *gguf = calloc(1, sizeof(*gguf));
    if (!gguf)
        return error_oom(error);
    gguf->name = strdup(name);
    gguf->parts = calloc(n_fds, sizeof(*gguf->parts));
    if (!gguf->name || !gguf->parts)
        return error_oom(error);

    for (size_t i = 0; i < n_fds; i++) {
        struct error cause;

        int r = gguf_add_part(gguf, fds[i], n_fds, &cause);
        if (r < 0 && n_fds > 1)
            return gguf_error(gguf, error, r, "part %zu of %zu: %s", i + 1, n_fds, cause.message);
        if (r < 0)
            return gguf_error(gguf, error, r, "%s", cause.message);
    }

    int r = gguf_index_tensors(gguf, error);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(gguf);
    return 0;
}

int gguf_open(const char *path, struct gguf **ret, struct error *error) {
    _cleanup_model_files_ struct model_files files = {0};

    int r = model_files_open(path, &files, error);
    if (r < 0)
        return r;
    return gguf_open_fds(files.fds, files.n_fds, path, ret, error);
}

void gguf_free(struct gguf *gguf) {
    if (!gguf)
        return;

    for (size_t i = 0; i < gguf->n_parts; i++) {
        if (gguf->parts[i].mapping)
            (void)munmap(gguf->parts[i].mapping, gguf->parts[i].size_bytes);
        (void)safe_close(gguf->parts[i].fd);
    }
    gguf_header_done(&gguf->header);
    free(gguf->tensors);
    free(gguf->parts);
    free(gguf->name);
    free(gguf);
}

uint64_t gguf_memory_bytes(const struct gguf *gguf) {
    return gguf->header.size_bytes +
           (gguf->header.n_tensors + gguf->n_tensors) * sizeof(*gguf->tensors);
}

bool gguf_has_changed(const struct gguf *gguf) {
    for (const struct gguf_part *part = gguf->parts; part < gguf->parts + gguf->n_parts; part++) {
        struct stat st;

        if (fstat(part->fd, &st) == 0 &&
            ((size_t)st.st_size != part->size_bytes || st.st_mtim.tv_sec != part->modified.tv_sec ||
             st.st_mtim.tv_nsec != part->modified.tv_nsec))
            return true;
    }
    return false;
}

const char *gguf_name(const struct gguf *gguf) {
    return gguf->name;
}

static int key_is_missing(const struct gguf *gguf, const char *key, enum gguf_need need,
                          struct error *error) {
    return need == GGUF_OPTIONAL ? 0 : gguf_error(gguf, error, EBADMSG, "%s is missing", key);
}

static int key_is_no_u32(const struct gguf *gguf, const char *key, struct error *error) {
    return gguf_error(gguf, error, EBADMSG, "%s is not a whole number from 0 to %" PRIu32, key,
                      UINT32_MAX);
}

int gguf_get_u32(const struct gguf *gguf, const char *key, enum gguf_need need, uint32_t *ret,
                 struct error *error) {
    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);
    if (!entry)
        return key_is_missing(gguf, key, need, error);
    return gguf_entry_to_u32(entry, ret) < 0 ? key_is_no_u32(gguf, key, error) : 1;
}

int gguf_get_layer_u32(const struct gguf *gguf, const char *key, enum gguf_need need,
                       uint32_t layer, uint32_t n_layers, uint32_t *ret, struct error *error) {
    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);

    if (!entry || entry->type != GGUF_ARRAY || layer >= n_layers || entry->array.count != n_layers)
        return gguf_get_u32(gguf, key, need, ret, error);
    return gguf_item_to_u32(entry, layer, ret) < 0 ? key_is_no_u32(gguf, key, error) : 1;
}

int gguf_get_float(const struct gguf *gguf, const char *key, enum gguf_need need, float *ret,
                   struct error *error) {
    float value = NAN;

    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);
    if (!entry)
        return key_is_missing(gguf, key, need, error);

    if (entry->type == GGUF_F32) {
        memcpy(&value, entry->value, sizeof(value));
    } else if (entry->type == GGUF_F64) {
        double wide;
        memcpy(&wide, entry->value, sizeof(wide));
        value = (float)wide;
    }
    if (!isfinite(value))
        return gguf_error(gguf, error, EBADMSG, "%s is not a finite floating-point number", key);
    *ret = value;
    return 1;
}

int gguf_get_bool(const struct gguf *gguf, const char *key, enum gguf_need need, bool *ret,
                  struct error *error) {
    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);
    if (!entry)
        return key_is_missing(gguf, key, need, error);
    if (entry->type != GGUF_BOOL)
        return gguf_error(gguf, error, EBADMSG, "%s is not a boolean", key);
    *ret = *entry->value != 0;
    return 1;
}

int gguf_get_string(const struct gguf *gguf, const char *key, enum gguf_need need, const char **ret,
                    struct error *error) {
    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);
    if (!entry)
        return key_is_missing(gguf, key, need, error);
    if (entry->type != GGUF_STRING)
        return gguf_error(gguf, error, EBADMSG, "%s is not a string", key);
    *ret = entry->string;
    return 1;
}

int gguf_get_text(const struct gguf *gguf, const char *key, enum gguf_need need,
                  struct gguf_string *ret, struct error *error) {
    int r = gguf_get_string(gguf, key, need, &ret->data, error);
    if (r > 0)
        ret->size = gguf_header_find(&gguf->header, key)->string_size;
    return r;
}

int gguf_get_array(const struct gguf *gguf, const char *key, enum gguf_need need,
                   enum gguf_type item_type, struct gguf_array *ret, struct error *error) {
    const struct gguf_entry *entry = gguf_header_find(&gguf->header, key);
    if (!entry)
        return key_is_missing(gguf, key, need, error);
    if (entry->type != GGUF_ARRAY || entry->item_type != item_type)
        return gguf_error(gguf, error, EBADMSG, "%s is not an array of the expected type", key);
    *ret = entry->array;
    return 1;
}

static void array_take(struct gguf_array *array, void *out, size_t size) {
    assert(array->count > 0);

    memcpy(out, array->next, size);
    array->next += size;
    array->count--;
}

struct gguf_string gguf_array_take_string(struct gguf_array *array) {
    uint64_t size;

    array_take(array, &size, sizeof(size));
    array->next += size;
    return (struct gguf_string){array->next - size, size};
}

int32_t gguf_array_take_i32(struct gguf_array *array) {
    int32_t value;

    array_take(array, &value, sizeof(value));
    return value;
}

float gguf_array_take_float(struct gguf_array *array) {
    float value;

    array_take(array, &value, sizeof(value));
    return value;
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name) {
    struct gguf_tensor wanted;

    if (gguf->n_tensors == 0 || strlen(name) > GGUF_TENSOR_NAME_MAX)
        return NULL;
    memcpy(wanted.name, name, strlen(name) + 1);
    return bsearch(&wanted, gguf->tensors, gguf->n_tensors, sizeof(wanted), tensor_compare_names);
}

const struct gguf_tensor *gguf_tensors(const struct gguf *gguf, size_t *ret_count) {
    *ret_count = gguf->n_tensors;
    return gguf->tensors;
}
