#include "inference/gpu/repack.h"

#include <assert.h>
#include <string.h>

/* Every weight passes through here at start-up, so this works on sixteen at a time. */
typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));

#define PLANE_BYTES_ROW(name, ...) [TENSOR_##name] = {__VA_ARGS__},
static const uint8_t plane_bytes[][N_PLANES] = {PLANE_SIZES(PLANE_BYTES_ROW)};

/* For the types with points: where the field that fills each plane starts in a block. */
#define AT(block, field) offsetof(struct block_##block, field)
static const uint8_t plane_fields[][N_PLANES] = {
    [TENSOR_IQ1_S] = {AT(iq1_s, indices), [PLANE_FACTORS] = AT(iq1_s, details)},
    [TENSOR_IQ1_M] = {AT(iq1_m, indices), [PLANE_FACTORS] = AT(iq1_m, details), AT(iq1_m, factors)},
    [TENSOR_IQ2_XXS] = {AT(iq2_xxs, groups)},
    [TENSOR_IQ2_XS] = {AT(iq2_xs, points), [PLANE_FACTORS] = AT(iq2_xs, factors)},
    [TENSOR_IQ2_S] = {AT(iq2_s, indices), AT(iq2_s, signs), AT(iq2_s, indices_high),
                      AT(iq2_s, factors)},
    [TENSOR_IQ3_XXS] = {AT(iq3_xxs, indices), AT(iq3_xxs, signs_and_factor)},
    [TENSOR_IQ3_S] = {AT(iq3_s, indices), AT(iq3_s, signs), AT(iq3_s, indices_high),
                      AT(iq3_s, factors)},
};

/* One row on its way to the device. */
struct planes {
    uint8_t *starts[N_PLANES];
};

/* Stores an entry of the plane. */
static inline void put(const struct planes *row, enum plane plane, size_t index, const void *entry,
                       size_t size_bytes) {
    memcpy(row->starts[plane] + index * size_bytes, entry, size_bytes);
}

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

    put(row, PLANE_VALUES, g, &both, sizeof(both));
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

        put(row, PLANE_EXTRA, g, &word, sizeof(word));
    } else if (bits == 6) {
        uint32_t words[2] = {interleave(first & 3, 2), interleave(second & 3, 2)};

        put(row, PLANE_EXTRA, g, words, sizeof(words));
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

    put(row, PLANE_FACTORS, g, block, scale_bytes);
    if (type == TENSOR_Q8_0) {
        put(row, PLANE_VALUES, g, weights, sizeof(u8x16));
        put(row, PLANE_EXTRA, g, weights + sizeof(u8x16), sizeof(u8x16));
    } else if (type == TENSOR_Q5_0 || type == TENSOR_Q5_1) {
        u8x16 nibbles = load_bytes(weights + sizeof(uint32_t));

        put_group(row, g, (nibbles & 15) | spread_fifth_bits(weights),
                  nibbles >> 4 | spread_fifth_bits(weights + 2), 5);
    } else if (type == TENSOR_Q4_0 || type == TENSOR_Q4_1) {
        put_group(row, g, load_bytes(weights) & 15, load_bytes(weights) >> 4, 4);
    } else {
        put_indices(row, g, weights);
    }
}

/* Q4_K and Q5_K open alike. Each word here holds the factors of four groups. */
static inline void pack_factors(const struct planes *row, size_t index, const uint8_t *block) {
    struct packed_factors packed = {0};
    uint32_t words[3];

    memcpy(&packed, block, AT(q4_k, factors));
    memcpy(words, block + AT(q4_k, factors), sizeof(words));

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
    put(row, PLANE_SHARED, index, &packed, sizeof(packed));
}

static inline void pack_q4_k(const struct planes *row, size_t index, const uint8_t *block) {
    pack_factors(row, index, block);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g += 2) {
        const uint8_t *run = block + AT(q4_k, nibbles) + 16 * g;
        u8x16 first = load_bytes(run), second = load_bytes(run + 16);

        put_group(row, index * SUPERBLOCK_GROUPS + g, first & 15, second & 15, 4);
        put_group(row, index * SUPERBLOCK_GROUPS + g + 1, first >> 4, second >> 4, 4);
    }
}

/* Bits `shift` and up of each of 16 bytes, under `mask`. */
static inline u8x16 load_fields(const uint8_t *from, size_t shift, uint8_t mask) {
    return (u8x16)((u32x4)load_bytes(from) >> (uint32_t)shift) & mask;
}

/* Half h of group g, from the 64 bytes that have two bits of each of a block's weights. */
static inline u8x16 load_pairs(const uint8_t *pairs, size_t g, size_t h) {
    return load_fields(pairs + g / 4 * 32 + 16 * h, g % 4 * 2, 3);
}

static inline void pack_q2_k(const struct planes *row, size_t index, const uint8_t *block) {
    put(row, PLANE_FACTORS, index, block + AT(q2_k, factors), 16);
    put(row, PLANE_SHARED, index, block + AT(q2_k, scale), 2 * sizeof(uint16_t));

    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        uint32_t words[2] = {interleave(load_pairs(block + AT(q2_k, pairs), g, 0), 2),
                             interleave(load_pairs(block + AT(q2_k, pairs), g, 1), 2)};

        put(row, PLANE_VALUES, index * SUPERBLOCK_GROUPS + g, words, sizeof(words));
    }
}

static inline void pack_q3_k(const struct planes *row, size_t index, const uint8_t *block) {
    const uint8_t *factors_low = block + AT(q3_k, factors_low);
    const uint8_t *factors_high = block + AT(q3_k, factors_high);
    uint32_t high = 0;

    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        uint32_t words[2], lowest = 0;
        uint8_t low = 0;

        for (size_t h = 0; h < 2; h++) {
            u8x16 pairs = load_pairs(block + AT(q3_k, pairs), g, h);
            u8x16 third = load_fields(block + AT(q3_k, third_bits) + 16 * h, g, 1);
            size_t factor = 2 * g + h;

            words[h] = interleave((third ^ 1) << 1 | pairs >> 1, 2);
            lowest |= interleave(pairs & 1, 1) << 4 * h;
            low |= (factors_low[factor % 8] >> 4 * (factor / 8) & 15) << 4 * h;
            high |= (factors_high[factor % 4] >> 2 * (factor / 4) & 3U) << 2 * factor;
        }
        put(row, PLANE_VALUES, index * SUPERBLOCK_GROUPS + g, words, sizeof(words));
        put(row, PLANE_EXTRA, index * SUPERBLOCK_GROUPS + g, &lowest, sizeof(lowest));
        put(row, PLANE_FACTORS, index * SUPERBLOCK_GROUPS + g, &low, sizeof(low));
    }
    put(row, PLANE_SHARED, index, &high, sizeof(high));
    put(row, PLANE_SCALE, index, block + AT(q3_k, scale), sizeof(uint16_t));
}

static inline void pack_q5_k(const struct planes *row, size_t index, const uint8_t *block) {
    const uint8_t *fifth_bits = block + AT(q5_k, fifth_bits);

    pack_factors(row, index, block);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        const uint8_t *run = block + AT(q5_k, nibbles) + g / 2 * 32;
        u8x16 halves[2];

        for (size_t h = 0; h < 2; h++)
            halves[h] = load_fields(run + 16 * h, g % 2 * 4, 15) |
                        load_fields(fifth_bits + 16 * h, g, 1) << 4;
        put_group(row, index * SUPERBLOCK_GROUPS + g, halves[0], halves[1], 5);
    }
}

static inline void pack_q6_k(const struct planes *row, size_t index, const uint8_t *block) {
    put(row, PLANE_FACTORS, index, block + AT(q6_k, factors), 16);
    put(row, PLANE_SCALE, index, block + AT(q6_k, scale), sizeof(uint16_t));

    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) {
        const uint8_t *run = block + AT(q6_k, nibbles) + g / 4 * 64 + g % 2 * 32;
        u8x16 halves[2];

        for (size_t h = 0; h < 2; h++)
            halves[h] = load_fields(run + 16 * h, g / 2 % 2 * 4, 15) |
                        load_pairs(block + AT(q6_k, top_bits), g, h) << 4;
        put_group(row, index * SUPERBLOCK_GROUPS + g, halves[0], halves[1], 6);
    }
}

static inline void pack_iq4_xs(const struct planes *row, size_t index, const uint8_t *block) {
    const size_t scale_bytes = AT(iq4_xs, nibbles);

    put(row, PLANE_SHARED, index, block, scale_bytes);
    for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++)
        put_indices(row, index * SUPERBLOCK_GROUPS + g, block + scale_bytes + 16 * g);
}

static inline void pack_points(enum tensor_type type, const struct planes *row, size_t index,
                               const uint8_t *block) {
    for (enum plane plane = 0; plane < N_PLANES; plane++)
        put(row, plane, index, block + plane_fields[type][plane],
            (size_t)plane_bytes[type][plane] * (plane < PLANE_SHARED ? SUPERBLOCK_GROUPS : 1));
}

static inline void pack_block(enum tensor_type type, const struct planes *row, size_t index,
                              const uint8_t *block) {
    switch (type) {
    case TENSOR_Q2_K:
        pack_q2_k(row, index, block);
        break;
    case TENSOR_Q3_K:
        pack_q3_k(row, index, block);
        break;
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
    case TENSOR_Q4_1: /* which opens as Q5_1 does */
    case TENSOR_Q5_1:
        pack_small_block(type, row, index, block, AT(q5_1, fifth_bits));
        break;
    case TENSOR_MXFP4:
        pack_small_block(type, row, index, block, AT(mxfp4, nibbles));
        break;
    default:
        if (HAS_POINTS(type))
            pack_points(type, row, index, block);
        else
            pack_small_block(type, row, index, block, sizeof(uint16_t));
    }
}

static void pack_row(enum tensor_type type, uint32_t columns, const uint8_t *from, uint8_t *to) {
    struct block_format format = block_format_of(type);
    struct planes row;

    assert(format.values > 0);
    for (enum plane plane = 0; plane < N_PLANES; plane++) {
        size_t n_entries = columns / (plane < PLANE_SHARED ? GROUP_VALUES : SUPERBLOCK_VALUES);

        row.starts[plane] = to;
        to += n_entries * plane_bytes[type][plane];
    }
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
