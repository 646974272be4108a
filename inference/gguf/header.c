#include "inference/gguf/header.h"

#include <inttypes.h>

#include "common/array.h"
#include "common/text.h"
#include "common/units.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "GGUF values are read as they lie");

/* These limit what a bad file can cost. Real headers reach about 16 MiB, 100 keys and 2,000
 * tensors. */
#define HEADER_BYTES_MAX (64 * MIB)
#define ENTRIES_MAX 4096
#define TENSORS_MAX 32768
#define NESTING_MAX 8

#define READ_AHEAD_BYTES (256 * KIB)
#define ALIGNMENT_DEFAULT 32

/* The reader keeps its first failure, and later reads give nothing. So a parser needs only one
 * check for each record. */
struct reader {
    int fd;
    uint64_t file_bytes;
    char *bytes; /* has room for the largest header, so pointers into it stay good */
    size_t capacity, loaded, position;
    int status;
    struct error *error;
};

#define reader_fail(reader, code, ...) \
    ((reader)->status = (reader)->status ?: error_set((reader)->error, code, __VA_ARGS__))

/* Every type that ggml has had, so that one without kernels can be named. */
static const char *const ggml_type_names[] = {
    "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
    "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
    "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
    "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
    "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
    "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",    "Q1_0",
};

/* The size of a value of each type. For strings and arrays, this is the smallest possible size. */
static const uint8_t value_bytes[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,     [GGUF_BOOL] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2,
    [GGUF_U32] = 4, [GGUF_I32] = 4,    [GGUF_F32] = 4,    [GGUF_U64] = 8, [GGUF_I64] = 8,
    [GGUF_F64] = 8, [GGUF_STRING] = 8, [GGUF_ARRAY] = 12,
};

const char *tensor_type_name(uint32_t type) {
    return type < ELEMENTSOF(ggml_type_names) ? ggml_type_names[type] : NULL;
}

/* Reads all `size` bytes. Returns -ENODATA if the file ends first. */
static int read_at(int fd, uint64_t offset_bytes, void *out, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            pread(fd, (char *)out + done, size - done, (off_t)(offset_bytes + done)));
        if (n <= 0)
            return n < 0 ? negative_errno() : -ENODATA;
        done += (size_t)n;
    }
    return 0;
}

/* Fails unless the rest of the header has room for `count` items. */
static int reader_expect(struct reader *reader, uint64_t count, size_t item_bytes) {
    if (count > (reader->file_bytes - reader->position) / item_bytes)
        return reader_fail(reader, EBADMSG, "truncated or damaged: it ends inside its header");
    if (count > (reader->capacity - reader->position) / item_bytes)
        return reader_fail(reader, EBADMSG, "damaged: its header would be larger than %s",
                           FORMAT_BYTES(HEADER_BYTES_MAX));
    return reader->status;
}

static int reader_load(struct reader *reader, uint64_t size) {
    if (reader_expect(reader, size, 1) < 0)
        return reader->status;

    size_t end = MIN(reader->position + size + READ_AHEAD_BYTES, reader->capacity);
    int r =
        read_at(reader->fd, reader->loaded, reader->bytes + reader->loaded, end - reader->loaded);
    if (r < 0)
        return reader_fail(reader, r, "cannot read its header: %m");
    reader->loaded = end;
    return 0;
}

/* Returns NULL after a failure. */
static inline const char *read_bytes(struct reader *reader, uint64_t size) {
    if (reader->status < 0 ||
        (size > reader->loaded - reader->position && reader_load(reader, size) < 0))
        return NULL;

    reader->position += size;
    return reader->bytes + reader->position - size;
}

static inline uint64_t read_integer(struct reader *reader, size_t size) {
    uint64_t value = 0;

    const char *bytes = read_bytes(reader, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static inline struct gguf_string read_string(struct reader *reader) {
    uint64_t size = read_integer(reader, 8);
    const char *data = read_bytes(reader, size);

    return data ? (struct gguf_string){data, size} : (struct gguf_string){"", 0};
}

static enum gguf_type read_type(struct reader *reader) {
    uint64_t type = read_integer(reader, 4);
    if (type < GGUF_TYPE_COUNT)
        return (enum gguf_type)type;

    reader_fail(reader, EBADMSG, "damaged: its metadata has a value of unknown type %" PRIu64,
                type);
    return GGUF_U8;
}

static void read_array(struct reader *reader, unsigned depth, struct gguf_entry *entry) {
    enum gguf_type type = entry->item_type = read_type(reader);
    uint64_t count = read_integer(reader, 8);

    if (depth > NESTING_MAX)
        reader_fail(reader, EBADMSG, "damaged: its metadata has arrays nested too deep");
    if (reader_expect(reader, count, value_bytes[type]) < 0)
        return;

    entry->array = (struct gguf_array){reader->bytes + reader->position, count};
    if (type == GGUF_STRING)
        for (size_t i = 0; i < count && reader->status == 0; i++)
            (void)read_string(reader);
    else if (type == GGUF_ARRAY)
        for (size_t i = 0; i < count && reader->status == 0; i++)
            read_array(reader, depth + 1, &(struct gguf_entry){0});
    else
        (void)read_bytes(reader, count * value_bytes[type]);
}

static void read_entry(struct reader *reader, struct gguf_entry *entry) {
    entry->key = read_string(reader);
    entry->type = read_type(reader);

    if (entry->type == GGUF_ARRAY) {
        read_array(reader, 1, entry);
    } else if (entry->type == GGUF_STRING) {
        struct gguf_string string = read_string(reader);
        entry->string = calloc(string.size + 1, 1);
        entry->string_size = string.size;
        if (entry->string)
            memcpy(entry->string, string.data, string.size);
        else
            reader_fail(reader, ENOMEM, "out of memory");
    } else {
        entry->value = read_bytes(reader, value_bytes[entry->type]);
    }
}

static int entry_compare(const void *left, const void *right) {
    struct gguf_string a = ((const struct gguf_entry *)left)->key;
    struct gguf_string b = ((const struct gguf_entry *)right)->key;

    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size);
}

static int read_entries(struct reader *reader, size_t count, struct gguf_header *header) {
    header->entries = calloc(count + 1, sizeof(*header->entries));
    if (!header->entries)
        return reader_fail(reader, ENOMEM, "out of memory");

    while (header->n_entries < count && reader->status == 0)
        read_entry(reader, &header->entries[header->n_entries++]);
    if (reader->status < 0)
        return reader->status;

    qsort(header->entries, count, sizeof(*header->entries), entry_compare);
    for (size_t i = 1; i < count; i++) {
        const struct gguf_entry *entry = &header->entries[i];
        if (entry_compare(entry - 1, entry) == 0)
            return reader_fail(reader, EBADMSG, "damaged: the key \"%.*s\" appears twice",
                               (int)MIN(entry->key.size, 100), entry->key.data);
    }
    return 0;
}

static int tensor_set_type(struct gguf_tensor *tensor, uint64_t type, struct error *error) {
    if (type >= ELEMENTSOF(ggml_type_names))
        return error_set(error, EOPNOTSUPP, "tensor %s has the unknown type %" PRIu64, tensor->name,
                         type);
    tensor->type = (enum tensor_type)type;

    struct block_format format = block_format_of(tensor->type);
    if (format.values > 0 && tensor->shape[0] % format.values != 0)
        return error_set(error, EBADMSG, "damaged: the rows of tensor %s are not whole %s blocks",
                         tensor->name, ggml_type_names[type]);

    tensor->size_bytes = tensor_row_bytes(tensor->type, tensor->shape[0]);
    for (size_t i = 1; i < GGUF_DIMENSIONS_MAX; i++)
        if (__builtin_mul_overflow(tensor->size_bytes, tensor->shape[i], &tensor->size_bytes))
            return error_set(error, EBADMSG, "damaged: tensor %s is impossibly large",
                             tensor->name);
    return 0;
}

static int read_tensor(struct reader *reader, struct gguf_tensor *tensor) {
    struct gguf_string name = read_string(reader);
    if (name.size == 0 || name.size > GGUF_TENSOR_NAME_MAX || memchr(name.data, 0, name.size))
        return reader_fail(reader, EBADMSG, "damaged: a tensor has no valid name");
    memcpy(tensor->name, name.data, name.size);

    uint64_t n_dimensions = read_integer(reader, 4);
    if (n_dimensions > GGUF_DIMENSIONS_MAX)
        return reader_fail(reader, EBADMSG, "damaged: tensor %s has %" PRIu64 " dimensions",
                           tensor->name, n_dimensions);

    for (size_t i = 0; i < GGUF_DIMENSIONS_MAX; i++) {
        uint64_t length = i < n_dimensions ? read_integer(reader, 8) : 1;
        if (length == 0 || length > INT32_MAX)
            return reader_fail(reader, EBADMSG, "damaged: tensor %s has a dimension of %" PRIu64,
                               tensor->name, length);
        tensor->shape[i] = (uint32_t)length;
    }

    uint64_t type = read_integer(reader, 4);
    tensor->offset_bytes = read_integer(reader, 8);
    return reader->status ?: tensor_set_type(tensor, type, reader->error);
}

static int read_tensors(struct reader *reader, size_t count, struct gguf_header *header) {
    while (header->n_tensors < count) {
        struct gguf_tensor tensor = {.fd = reader->fd};

        int r = read_tensor(reader, &tensor);
        if (r < 0)
            return r;
        if (ARRAY_APPEND(header->tensors, header->n_tensors, tensor) < 0)
            return error_oom(reader->error);
    }
    return 0;
}

static int tensor_compare_offsets(const void *left, const void *right) {
    const struct gguf_tensor *a = left, *b = right;

    return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

/* Makes the offsets absolute. Overlaps are refused since they would let a small file ask for any
 * amount of memory. */
static int place_tensors(struct reader *reader, struct gguf_header *header) {
    uint32_t alignment = ALIGNMENT_DEFAULT;
    uint64_t end = 0;

    const struct gguf_entry *entry = gguf_header_find(header, "general.alignment");
    if (entry && (gguf_entry_to_u32(entry, &alignment) < 0 || alignment == 0 || alignment % 8 != 0))
        return reader_fail(reader, EBADMSG, "damaged: general.alignment is not a multiple of 8");
    if (header->n_tensors == 0)
        return 0;

    qsort(header->tensors, header->n_tensors, sizeof(*header->tensors), tensor_compare_offsets);
    for (size_t i = 0; i < header->n_tensors; i++) {
        struct gguf_tensor *tensor = &header->tensors[i];

        if (tensor->offset_bytes % alignment != 0)
            return reader_fail(reader, EBADMSG, "damaged: tensor %s is misaligned", tensor->name);
        tensor->offset_bytes =
            saturating_add(ROUND_UP(reader->position, alignment), tensor->offset_bytes);
        if (tensor->offset_bytes < end)
            return reader_fail(reader, EBADMSG, "damaged: tensors %s and %s overlap",
                               tensor[-1].name, tensor->name);
        end = saturating_add(tensor->offset_bytes, tensor->size_bytes);
    }

    if (end > reader->file_bytes)
        return reader_fail(reader, EBADMSG,
                           "truncated: it has %" PRIu64 " bytes, and its tensors need %" PRIu64,
                           reader->file_bytes, end);
    return 0;
}

static int read_signature(struct reader *reader) {
    static const char lfs_pointer[] = "version https://git-lfs";

    if (reader->file_bytes < 4)
        return reader_fail(reader, EBADMSG, "not a GGUF file: it is %s",
                           reader->file_bytes == 0 ? "empty" : "too short");

    const char *magic = read_bytes(reader, 4);
    if (!magic)
        return reader->status;
    if (reader->loaded >= strlen(lfs_pointer) && startswith(magic, lfs_pointer))
        return reader_fail(reader, EBADMSG,
                           "not a GGUF file but a Git LFS pointer to one; run \"git lfs pull\"");
    if (memcmp(magic, "GGUF", 4) != 0)
        return reader_fail(reader, EBADMSG, "not a GGUF file");

    /* Version 3 only added big-endian files. */
    uint32_t version = (uint32_t)read_integer(reader, 4);
    if (__builtin_bswap32(version) == 3)
        return reader_fail(reader, EOPNOTSUPP, "big-endian GGUF files are not supported");
    if (version != 2 && version != 3)
        return reader_fail(reader, EOPNOTSUPP,
                           "GGUF version %" PRIu32 " is not supported, only 2 and 3", version);
    return 0;
}

int gguf_header_read(struct gguf_header *header, int fd, uint64_t file_bytes, struct error *error) {
    struct reader reader = {
        .fd = fd,
        .file_bytes = file_bytes,
        .capacity = MIN(file_bytes, HEADER_BYTES_MAX),
        .error = error,
    };

    /* Only the pages that are read into become resident. */
    header->bytes = reader.bytes = malloc(MAX(reader.capacity, 1));
    if (!header->bytes)
        return error_oom(error);

    int r = read_signature(&reader);
    if (r < 0)
        return r;

    uint64_t n_tensors = read_integer(&reader, 8);
    uint64_t n_entries = read_integer(&reader, 8);
    if (n_tensors > TENSORS_MAX || n_entries > ENTRIES_MAX)
        return reader_fail(&reader, EBADMSG,
                           "damaged: it claims %" PRIu64 " tensors and %" PRIu64 " keys", n_tensors,
                           n_entries);

    r = read_entries(&reader, n_entries, header);
    if (r < 0)
        return r;
    r = read_tensors(&reader, n_tensors, header);
    if (r < 0)
        return r;
    header->size_bytes = reader.loaded;
    return place_tensors(&reader, header);
}

void gguf_header_done(struct gguf_header *header) {
    for (size_t i = 0; i < header->n_entries; i++)
        free(header->entries[i].string);
    free(header->entries);
    free(header->tensors);
    free(header->bytes);
    *header = (struct gguf_header){0};
}

const struct gguf_entry *gguf_header_find(const struct gguf_header *header, const char *key) {
    struct gguf_entry wanted = {.key = {key, strlen(key)}};

    return bsearch(&wanted, header->entries, header->n_entries, sizeof(wanted), entry_compare);
}

int gguf_entry_to_u32(const struct gguf_entry *entry, uint32_t *ret) {
    enum gguf_type type = entry->type;
    bool is_signed = type == GGUF_I8 || type == GGUF_I16 || type == GGUF_I32 || type == GGUF_I64;
    bool is_unsigned = type == GGUF_U8 || type == GGUF_U16 || type == GGUF_U32 || type == GGUF_U64;
    size_t size = value_bytes[type];
    uint64_t value = 0;

    if (!is_signed && !is_unsigned)
        return -EBADMSG;

    memcpy(&value, entry->value, size);
    if (value > UINT32_MAX || (is_signed && entry->value[size - 1] & 0x80))
        return -EBADMSG;
    *ret = (uint32_t)value;
    return 0;
}

int gguf_item_to_u32(const struct gguf_entry *entry, size_t index, uint32_t *ret) {
    const struct gguf_entry item = {
        .type = entry->item_type,
        .value = entry->array.next + index * value_bytes[entry->item_type],
    };

    return gguf_entry_to_u32(&item, ret);
}
