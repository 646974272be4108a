#include "inference/gpu/repack.h"

#include <assert.h>
#include <string.h>

/* Every weight passes through here at start-up, so this works on sixteen at a time. */
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));

struct planes {
    uint8_t *values, *extra, *scales;
    size_t n_groups;
};

uint32_t packed_row_bytes(enum tensor_type type, uint32_t columns) {
    return (uint32_t)ROUND_UP(tensor_row_bytes(type, ROUND_UP((uint64_t)columns, GROUP_VALUES)),
                              16);
}

static inline u8x16 load_bytes(const uint8_t *from) {
    u8x16 bytes;

    memcpy(&bytes, from, sizeof(bytes));
    return bytes;
}

/* The first 16 weights of a group and the other 16, from 0 to 15 each. */
static inline void put_nibbles(const struct planes *row, size_t g, u8x16 first, u8x16 second) {
    u8x16 both = (u8x16)((u32x4)first << 4) | second;

    memcpy(row->values + g * GROUP_VALUE_BYTES, &both, sizeof(both));
}

/* Byte b of the result has the four words' bytes b, which are `width` bits wide, side by side. */
static inline uint32_t interleave(u8x16 fields, unsigned width) {
    u32x4 words = (u32x4)fields;

    return words[0] | words[1] << width | words[2] << 2 * width | words[3] << 3 * width;
}

/* Weights from 0 to 2^bits - 1. Flipping the top bit centres them and makes them signed. */
static inline void put_group(const struct planes *row, size_t g, u8x16 first, u8x16 second,
                             int bits) {
    put_nibbles(row, g, first >> (bits - 4) ^ 8, second >> (bits - 4) ^ 8);

    if (bits == 5) {
        uint32_t word = interleave(first & 1, 1) | interleave(second & 1, 1) << 4;

        memcpy(row->extra + g * sizeof(word), &word, sizeof(word));
    } else if (bits == 6) {
        uint32_t words[2] = {interleave(first & 3, 2), interleave(second & 3, 2)};

        memcpy(row->extra + g * sizeof(words), words, sizeof(words));
    }
}

static inline void put_indices(const struct planes *row, size_t g, const uint8_t *nibbles) {
    put_nibbles(row, g, load_bytes(nibbles) & 15, load_bytes(nibbles) >> 4);
}

/* Byte i is 16 if bit i of the two bytes is set, and else 0. */
static inline u8x16 spread_fifth_bits(const uint8_t *bits) {
    const u8x16 masks = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint32_t low = bits[0] * 0x01010101U, high = bits[1] * 0x01010101U;

    return (u8x16)(((u8x16)(u32x4){low, low, high, high} & masks) != 0) & 16;
}

/* The types whose block is one group: `scale_bytes` of scales, and then the weights. */
static inline void pack_small_block(enum tensor_type type, const struct planes *row, size_t g,
                                    const uint8_t *block, size_t scale_bytes) {
    const uint8_t *weights = block + scale_bytes;

    memcpy(row->scales + g * scale_bytes, block, scale_bytes);
    if (type == TENSOR_Q8_0) {
        memcpy(row->values + g * GROUP_VALUE_BYTES, weights, GROUP_VALUE_BYTES);
        memcpy(row->extra + g * GROUP_VALUE_BYTES, weights + GROUP_VALUE_BYTES, GROUP_VALUE_BYTES);
    } else if (type == TENSOR_Q5_0 || type == TENSOR_Q5_1) {
        u8x16 nibbles = load_bytes(weights + EXTRA_BYTES(TENSOR_Q5_0));

        put_group(row, g, (nibbles & 15) | spread_fifth_bits(weights),
                  nibbles >> 4 | spread_fifth_bits(weights + 2), 5);
    } else if (type == TENSOR_Q4_0) {
        put_group(row, g, load_bytes(weights) & 15, load_bytes(weights) >> 4, 4);
    } else {
        put_indices(row, g, weights);
    }
}

/* Q4_K and Q5_K open alike. Each word here holds the factors of four groups. */
static inline void pack_factors(const struct planes *row, size_t index, const uint8_t *block) {
    struct packed_factors packed = {0};
    uint32_t words[3];

    memcpy(&packed, block, offsetof(struct block_q4_k, factors));
    memcpy(words, block + offsetof(struct block_q4_k, factors), sizeof(words));

    uint32_t scales[2] = {words[0] & 0x3f3f3f3f,
                          (words[2] & 0x0f0f0f0f) | (words[0] >> 2 & 0x30303030)};
    uint32_t offsets[2] = {words[1] & 0x3f3f3f3f,
                           (words[2] >> 4 & 0x0f0f0f0f) | (words[1] >> 2 & 0x30303030)};
    for (size_t i = 0; i < 2; i++) {
        uint32_t factors = scales[i] | (offsets[i] & 0x03030303) << 6;
        uint32_t high = offsets[i] >> 2 & 0x0f0f0f0f;

        memcpy(packed.factors + 4 * i, &factors, sizeof(factors));
        high |= high >> 4;
        packed.offsets_high |= ((high & 0xff) | (high >> 8 & 0xff00)) << 16 * i;
    }
    memcpy(row->scales + index * sizeof(packed), &packed, sizeof(packed));
}

static inline void pack_q4_k(const struct planes *row, size_t index, const uint8_t *block) {
    pack_factors(row, index, block);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g += 2) {
        const uint8_t *run = block + offsetof(struct block_q4_k, nibbles) + 16 * g;
        u8x16 first = load_bytes(run), second = load_bytes(run + 16);

        put_group(row, index * SUPERBLOCK_GROUPS + g, first & 15, second & 15, 4);
        put_group(row, index * SUPERBLOCK_GROUPS + g + 1, first >> 4, second >> 4, 4);
    }
}

/* Bits `shift` and up of each of 16 bytes, under `mask`. */
static inline u8x16 load_fields(const uint8_t *from, size_t shift, uint8_t mask) {
    return (u8x16)((u32x4)load_bytes(from) >> (uint32_t)shift) & mask;
}

static inline void pack_q5_k(const struct planes *row, size_t index, const uint8_t *block) {
    const uint8_t *fifth_bits = block + offsetof(struct block_q5_k, fifth_bits);

    pack_factors(row, index, block);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        const uint8_t *run = block + offsetof(struct block_q5_k, nibbles) + g / 2 * 32;
        u8x16 halves[2];

        for (size_t h = 0; h < 2; h++)
            halves[h] = load_fields(run + 16 * h, g % 2 * 4, 15) |
                        load_fields(fifth_bits + 16 * h, g, 1) << 4;
        put_group(row, index * SUPERBLOCK_GROUPS + g, halves[0], halves[1], 5);
    }
}

static inline void pack_q6_k(const struct planes *row, size_t index, const uint8_t *block) {
    memcpy(row->scales + 2 * index * SUPERBLOCK_GROUPS,
           block + offsetof(struct block_q6_k, factors), sizeof(((struct block_q6_k *)0)->factors));
    memcpy(row->scales + 2 * (row->n_groups + index), block + offsetof(struct block_q6_k, scale),
           sizeof(uint16_t));

    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        const uint8_t *run = block + offsetof(struct block_q6_k, nibbles) + g / 4 * 64 + g % 2 * 32;
        const uint8_t *top_bits = block + offsetof(struct block_q6_k, top_bits) + g / 4 * 32;
        u8x16 halves[2];

        for (size_t h = 0; h < 2; h++)
            halves[h] = load_fields(run + 16 * h, g / 2 % 2 * 4, 15) |
                        load_fields(top_bits + 16 * h, g % 4 * 2, 3) << 4;
        put_group(row, index * SUPERBLOCK_GROUPS + g, halves[0], halves[1], 6);
    }
}

static inline void pack_iq4_xs(const struct planes *row, size_t index, const uint8_t *block) {
    const size_t scale_bytes = offsetof(struct block_iq4_xs, nibbles);

    memcpy(row->scales + index * scale_bytes, block, scale_bytes);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++)
        put_indices(row, index * SUPERBLOCK_GROUPS + g, block + scale_bytes + 16 * g);
}

static inline void pack_block(enum tensor_type type, const struct planes *row, size_t index,
                              const uint8_t *block) {
    switch (type) {
    case TENSOR_Q4_K:
        pack_q4_k(row, index, block);
        break;
    case TENSOR_Q5_K:
        pack_q5_k(row, index, block);
        break;
    case TENSOR_Q6_K:
        pack_q6_k(row, index, block);
        break;
    case TENSOR_IQ4_XS:
        pack_iq4_xs(row, index, block);
        break;
    case TENSOR_Q5_1:
        pack_small_block(type, row, index, block, offsetof(struct block_q5_1, fifth_bits));
        break;
    case TENSOR_MXFP4:
        pack_small_block(type, row, index, block, offsetof(struct block_mxfp4, nibbles));
        break;
    default:
        pack_small_block(type, row, index, block, sizeof(uint16_t));
    }
}

static void pack_row(enum tensor_type type, uint32_t columns, const uint8_t *from, uint8_t *to) {
    struct block_format format = block_format_of(type);
    struct planes row = {.values = to, .n_groups = columns / GROUP_VALUES};

    assert(format.values > 0);
    row.extra = row.values + row.n_groups * GROUP_VALUE_BYTES;
    row.scales = row.extra + row.n_groups * EXTRA_BYTES(type);
    for (size_t i = 0; i < columns / format.values; i++)
        pack_block(type, &row, i, from + i * format.bytes);
}

void repack_rows(enum tensor_type type, uint32_t columns, const void *from, void *to,
                 size_t n_rows) {
    size_t file_bytes = tensor_row_bytes(type, columns);
    size_t packed_bytes = packed_row_bytes(type, columns);

    for (size_t i = 0; i < n_rows; i++) {
        const uint8_t *source = (const uint8_t *)from + i * file_bytes;
        uint8_t *row = (uint8_t *)to + i * packed_bytes;

        if (IS_FLOAT_TYPE(type))
            memcpy(row, source, file_bytes);
        else
            pack_row(type, columns, source, row);
        memset(row + file_bytes, 0, packed_bytes - file_bytes);
    }
}
