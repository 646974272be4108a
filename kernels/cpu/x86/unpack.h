/* Brings every quantised type to one form, a span of 256 weights at a time: for each group of 32,
 * bytes q with a scale and an offset, so that weight = scale * q - offset. */
#pragma once

#include "kernels/cpu/points.h"
#include "kernels/cpu/x86/vector.h"

/* A `case` for each type, in which `call` is given that type as a constant. */
#define QUANTIZED_CASES(...) QUANTIZED_TYPES(TYPE_CASE, __VA_ARGS__)
#define TYPE_CASE(name, block, values, call, ...) \
    case TENSOR_##name:                           \
        call(TENSOR_##name, __VA_ARGS__);         \
        break;

/* What is added to values that fill a signed byte, and to MXFP4's, to make them q. */
#define BYTE_BIAS (HAVE_AVX512 ? 128 : 0)
#define MXFP4_BIAS 12
/* The same for the values of points, which are from -62 to 62. */
#define POINT_BIAS 64

/* Some types have factors for each half of a group; the others use index 0 alone. */
INLINE size_t parts_of(enum tensor_type type) {
    return HAS_TWO_SCALES(type) ? 2 : 1;
}

/* A lane for each group. */
struct factors {
    __m256 scales[2], offsets[2];
};

/* Room for a span of the widest type. */
struct span_copy {
    struct block_q8_0 blocks[SUPERBLOCK_GROUPS];
};

/* A row of small blocks may end within a span. What follows it then pads the span, and meets only
 * the zeros that pad an input. Near the tile's end, the span is read from a padded copy. */
INLINE const void *span_at(enum tensor_type type, const struct tile *tile, const uint8_t *row,
                           size_t index, struct span_copy *copy) {
    size_t span_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);
    const uint8_t *span = row + index * span_bytes;
    size_t left_bytes = (size_t)(tile->data + tile->n_rows * tile->row_bytes - span);

    if (block_format_of(type).values == SUPERBLOCK_VALUES || span_bytes <= left_bytes)
        return span;
    *copy = (struct span_copy){0};
    return memcpy(copy, span, left_bytes);
}

INLINE __m256 broadcast_half(uint16_t half) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)half));
}

/* The same member of eight small blocks. The integer units join them, because those are idle. */
INLINE __m256 gather_halves(enum tensor_type type, const void *first) {
    const uint16_t *halves = first;
    size_t stride = block_format_of(type).bytes / sizeof(*halves);
    __v2du words = {0};

    UNROLL for (size_t i = 0; i < 2; i++) {
        uint64_t word = 0;

        UNROLL for (size_t j = 0; j < 4; j++) word |= (uint64_t)halves[(4 * i + j) * stride]
                                                      << 16 * j;
        words[i] = word;
    }
    return _mm256_cvtph_ps((__m128i)words);
}

INLINE struct factors biased(__m256 scales, float bias) {
    return (struct factors){.scales = {scales}, .offsets = {scales * bias}};
}

/* For each group's lane, four bytes: those given for one of the first four groups, or the last. */
#define BY_GROUP(first, last) \
    ((__m256i)(__v8su){first, first, first, first, last, last, last, last})

/* A factor's six bits are in one byte or in two. Each lane takes the bytes of its scale factor and
 * then of its offset factor, and a product of bytes moves their bits to make 16 times each factor.
 * Q5_K starts as Q4_K does. */
INLINE struct factors factors_k(const struct block_q4_k *block) {
    const __v8su group = {0, 1, 2, 3, 0, 1, 2, 3};
    __m256i places = BY_GROUP(0x08080404, 0x080c040c) + (__m256i)(group * 0x01010101);
    __m256i bytes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_16(block)), places);
    __v8si both = (__v8si)_mm256_maddubs_epi16(bytes & BY_GROUP(0x003f003f, 0xc0f0c00f),
                                               BY_GROUP(0x00100010, 0x04010410));
    __m256i halves = _mm256_set1_epi32((int)load_word(block)); /* the block's scale and offset */
    __m256 units = _mm256_cvtph_ps(_mm256_castsi256_si128(halves)) / 16;

    return (struct factors){
        .scales = {_mm256_cvtepi32_ps((__m256i)(both & 0xffff)) * _mm256_moveldup_ps(units)},
        .offsets = {_mm256_cvtepi32_ps((__m256i)(both >> 16)) * _mm256_movehdup_ps(units)},
    };
}

/* From a signed byte for each 16 weights, to a lane for each group in one of the two parts. */
INLINE __m256 part_factors(__m128i bytes, size_t part) {
    __m256i pairs = _mm256_cvtepi16_epi32(bytes);

    return _mm256_cvtepi32_ps(part ? _mm256_srai_epi32(pairs, 8)
                                   : _mm256_srai_epi32(_mm256_slli_epi32(pairs, 24), 24));
}

INLINE struct factors biased_parts(uint16_t scale, __m128i bytes, float bias) {
    __m256 first = broadcast_half(scale) * part_factors(bytes, 0);
    __m256 last = broadcast_half(scale) * part_factors(bytes, 1);

    return (struct factors){.scales = {first, last}, .offsets = {first * bias, last * bias}};
}

INLINE struct factors factors_q2_k(const struct block_q2_k *block) {
    __m128i bytes = load_16(block->factors), mask = _mm_set1_epi8(15);
    struct factors factors;

    UNROLL for (size_t part = 0; part < 2; part++) {
        factors.scales[part] = broadcast_half(block->scale) * part_factors(bytes & mask, part);
        factors.offsets[part] =
            broadcast_half(block->offset) * part_factors(_mm_srli_epi16(bytes, 4) & mask, part);
    }
    return factors;
}

INLINE struct factors factors_q3_k(const struct block_q3_k *block) {
    uint32_t low[2], high;

    memcpy(low, block->factors_low, sizeof(low));
    memcpy(&high, block->factors_high, sizeof(high));
    __v4su bytes = ((__v4su){low[0], low[1], low[0] >> 4, low[1] >> 4} & 0x0f0f0f0f) |
                   (high >> (__v4su){0, 2, 4, 6} & 0x03030303) << 4;
    return biased_parts(block->scale, _mm_sub_epi8((__m128i)bytes, _mm_set1_epi8(32)), 4);
}

INLINE struct factors factors_q6_k(const struct block_q6_k *block) {
    return biased_parts(block->scale, load_16(block->factors), 32);
}

INLINE struct factors factors_points(enum tensor_type type, const void *block) {
    struct factors factors = {0};

    UNROLL for (size_t part = 0; part < parts_of(type); part++) {
        __v8si each = {0};

        UNROLL for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) each[g] =
            points_factor(type, block, g, part);
        factors.scales[part] = _mm256_cvtepi32_ps((__m256i)each) * points_scale(type, block);
        factors.offsets[part] = factors.scales[part] * POINT_BIAS;
    }
    return factors;
}

INLINE struct factors factors_iq4_xs(const struct block_iq4_xs *block) {
    __v8si group = {0, 1, 2, 3, 4, 5, 6, 7};
    int32_t low;

    memcpy(&low, block->factors_low, sizeof(low));
    __v8si factors = (low >> 4 * group & 15) | ((int)block->factors_high >> 2 * group & 3) << 4;
    return biased(broadcast_half(block->scale) * _mm256_cvtepi32_ps((__m256i)(factors - 32)),
                  BYTE_BIAS);
}

INLINE struct factors factors_mxfp4(const struct block_mxfp4 *blocks) {
    uint64_t bytes = 0;

    UNROLL for (size_t g = 0; g < SUPERBLOCK_GROUPS; g++) bytes |= (uint64_t)blocks[g].exponent
                                                                   << 8 * g;
    __m256i exponents = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
    /* The two subnormal scales, which are slow and as good as 0, become 0. */
    __m256 scales =
        (__m256)_mm256_slli_epi32(_mm256_subs_epu16(exponents, _mm256_set1_epi32(1)), 23);

    return biased(scales, MXFP4_BIAS);
}

INLINE struct factors unpack_factors(enum tensor_type type, const void *span) {
    if (HAS_POINTS(type))
        return factors_points(type, span);

    switch (type) {
    case TENSOR_Q4_0:
        return biased(gather_halves(type, span), 8);
    case TENSOR_Q5_0:
        return biased(gather_halves(type, span), 16);
    case TENSOR_Q4_1: /* which opens as Q5_1 does */
    case TENSOR_Q5_1:
        return (struct factors){
            .scales = {gather_halves(type, span)},
            .offsets = {-gather_halves(type,
                                       (const char *)span + offsetof(struct block_q5_1, offset))},
        };
    case TENSOR_Q4_K:
    case TENSOR_Q5_K:
        return factors_k(span);
    case TENSOR_Q2_K:
        return factors_q2_k(span);
    case TENSOR_Q3_K:
        return factors_q3_k(span);
    case TENSOR_Q6_K:
        return factors_q6_k(span);
    case TENSOR_IQ4_XS:
        return factors_iq4_xs(span);
    case TENSOR_MXFP4:
        return factors_mxfp4(span);
    default:
        return biased(gather_halves(type, span), BYTE_BIAS);
    }
}

/* Moves bit `from` of each byte to bit `to`, and its neighbours along with it, and masks them. */
INLINE __m256i move_bits(__m256i v, size_t from, size_t to, char mask) {
    v = from > to ? _mm256_srli_epi16(v, (int)(from - to)) : _mm256_slli_epi16(v, (int)(to - from));
    return v & _mm256_set1_epi8(mask);
}

/* 16 bytes, and 16 from further on. */
INLINE __m256i load_apart(const void *bytes, size_t distance_bytes) {
    return _mm256_setr_m128i(load_16(bytes), load_16((const char *)bytes + distance_bytes));
}

/* The low or the high nibbles of such bytes. */
INLINE __m256i nibbles_apart(const uint8_t *bytes, size_t distance_bytes, size_t high) {
    return move_bits(load_apart(bytes, distance_bytes), 4 * high, 0, 15);
}

/* Bit g of 16 bytes and then their bit g + 4, moved to bit `to`. */
INLINE __m256i bits_of(const uint8_t *bytes, size_t g, size_t to) {
    __m256i twice = _mm256_broadcastsi128_si256(load_16(bytes));

    return move_bits(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4)), g, to,
                     (char)(1 << to));
}

/* A byte for each bit in one half of `first` and of `second`: all ones if it is set, and else 0. */
INLINE __m256i spread_bits(uint32_t first, uint32_t second, size_t half) {
    const long long each = 0x0101010101010101, low = each * 2 * (long long)half;
    __m256i bit = _mm256_set1_epi64x((long long)0x8040201008040201);
    __m256i words = _mm256_set1_epi64x((long long)(first | (uint64_t)second << 32));
    __m256i spread =
        _mm256_shuffle_epi8(words, _mm256_setr_epi64x(0, each, 4 * each, 5 * each) + low);

    return _mm256_cmpeq_epi8(spread & bit, bit);
}

INLINE __m256i five_bits_of(const uint8_t *nibbles, const uint8_t *fifth_bits,
                            size_t distance_bytes, size_t half) {
    __m256i set = spread_bits(load_word(fifth_bits), load_word(fifth_bits + distance_bytes), half);

    return nibbles_apart(nibbles, distance_bytes, half) | (set & _mm256_set1_epi8(16));
}

INLINE __m256i points_of(enum tensor_type type, const void *block, size_t g, size_t half) {
    size_t k = 2 * half;
    __v4du levels = {points_levels(type, block, g, k), points_levels(type, block, g, k + 1),
                     points_levels(type, block, g + 4, k),
                     points_levels(type, block, g + 4, k + 1)};
    __m256i negative =
        spread_bits(points_signs(type, block, g), points_signs(type, block, g + 4), half);

    return _mm256_add_epi8(_mm256_sub_epi8((__m256i)levels ^ negative, negative),
                           _mm256_set1_epi8(POINT_BIAS));
}

INLINE __m256i levels_of(__m256i nibbles, __m128i levels, int bias) {
    return _mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_add_epi8(levels, _mm_set1_epi8((char)bias))), nibbles);
}

/* The first or the last 16 of group g's q, and then those of group g + 4. */
INLINE __m256i unpack_halves(enum tensor_type type, const void *span, size_t g, size_t half) {
    size_t distance_bytes = 4 * (size_t)block_format_of(type).bytes; /* between small blocks */
    size_t at = 16 * half;
    const struct block_q4_0 *q4_0 = span;
    const struct block_q4_1 *q4_1 = span;
    const struct block_q5_0 *q5_0 = span;
    const struct block_q5_1 *q5_1 = span;
    const struct block_q8_0 *q8_0 = span;
    const struct block_q2_k *q2_k = span;
    const struct block_q3_k *q3_k = span;
    const struct block_q4_k *q4_k = span;
    const struct block_q5_k *q5_k = span;
    const struct block_q6_k *q6_k = span;
    const struct block_iq4_nl *iq4_nl = span;
    const struct block_iq4_xs *iq4_xs = span;
    const struct block_mxfp4 *mxfp4 = span;

    if (HAS_POINTS(type))
        return points_of(type, span, g, half);

    switch (type) {
    case TENSOR_Q4_0:
        return nibbles_apart(q4_0[g].nibbles, distance_bytes, half);
    case TENSOR_Q4_1:
        return nibbles_apart(q4_1[g].nibbles, distance_bytes, half);
    case TENSOR_Q2_K:
        return move_bits(load_apart(q2_k->pairs + at, 32), 2 * g, 0, 3);
    case TENSOR_Q3_K:
        return move_bits(load_apart(q3_k->pairs + at, 32), 2 * g, 0, 3) |
               bits_of(q3_k->third_bits + at, g, 2);
    case TENSOR_Q5_0:
        return five_bits_of(q5_0[g].nibbles, q5_0[g].fifth_bits, distance_bytes, half);
    case TENSOR_Q5_1:
        return five_bits_of(q5_1[g].nibbles, q5_1[g].fifth_bits, distance_bytes, half);
    case TENSOR_Q4_K:
        return nibbles_apart(q4_k->nibbles + g / 2 * 32 + at, 64, g % 2);
    case TENSOR_Q5_K:
        return nibbles_apart(q5_k->nibbles + g / 2 * 32 + at, 64, g % 2) |
               bits_of(q5_k->fifth_bits + at, g, 4);
    case TENSOR_Q6_K:
        return nibbles_apart(q6_k->nibbles + g % 2 * 32 + at, 64, g / 2) |
               move_bits(load_apart(q6_k->top_bits + at, 32), 2 * g, 4, 48);
    case TENSOR_IQ4_NL:
        return levels_of(nibbles_apart(iq4_nl[g].nibbles, distance_bytes, half),
                         _mm_setr_epi8(IQ4_LEVELS), BYTE_BIAS);
    case TENSOR_IQ4_XS:
        return levels_of(nibbles_apart(iq4_xs->nibbles + 16 * g, 64, half),
                         _mm_setr_epi8(IQ4_LEVELS), BYTE_BIAS);
    case TENSOR_MXFP4:
        return levels_of(nibbles_apart(mxfp4[g].nibbles, distance_bytes, half),
                         _mm_setr_epi8(MXFP4_LEVELS), MXFP4_BIAS);
    default:
        return load_apart(q8_0[g].values + at, distance_bytes) ^ _mm256_set1_epi8((char)BYTE_BIAS);
    }
}
