/* How a matrix's rows lie in device memory. Compiles as C and as HIP.
 *
 * A file's blocks are of odd sizes and mix their fields. Loading sorts each row into up to five
 * *planes* of the same total size, so that a lane reads a *group* of 32 weights with aligned loads
 * and its neighbours read the groups beside it. The first three planes have an entry for each
 * group, and the others for each superblock of eight groups:
 *
 *   values   With 16 bytes, byte i holds the top four bits of weight i in its high nibble and of
 *            weight i + 16 in its low one. Weights are centred and signed, so masking gives the
 *            bytes that a dot product takes. IQ4 and MXFP4 hold table indices instead, and Q8_0
 *            its first 16 weights. Q2_K and Q3_K hold their top two bits, as Q6_K's extra does.
 *   extra    The bits below those. One bit: a word, in which bit w of byte b belongs to weight
 *            4w + b. Q6_K: a word for each 16 weights, with bits 2w and 2w + 1 likewise. Q8_0: its
 *            other 16 weights.
 *   factors  The group's own factors or, where a block is one group, the fields that open it.
 *            Q3_K: the low nibbles of its two factors.
 *   shared   Q4_K and Q5_K: a struct packed_factors. Q2_K: its scale and offset. Q3_K: nibble g has
 *            the top bits of group g's factors. IQ4_XS: the fields that open its block.
 *   scale    The superblock's scale, if that is not in `shared`.
 *
 * The types with points keep their fields as they are, and repack.c says which plane takes each.
 * Rows of floats stay as they are, padded with zeros to a whole group. */
#pragma once

#include "kernels/blocks.h"

#define GROUP_VALUES 32
#define SUPERBLOCK_GROUPS 8

#define IS_FLOAT_TYPE(type) ((type) == TENSOR_F32 || (type) == TENSOR_F16 || (type) == TENSOR_BF16)
/* Most of the weights in most files are of these types. */
#define IS_COMMON_TYPE(type) ((type) == TENSOR_Q4_K || (type) == TENSOR_Q6_K)

enum plane {
    PLANE_VALUES,
    PLANE_EXTRA,
    PLANE_FACTORS,
    PLANE_SHARED,
    PLANE_SCALE,
    N_PLANES,
};

/* Calls X(a type's name, the bytes of an entry in each plane) for each quantised type. */
#define PLANE_SIZES(X)        \
    X(Q4_0, 16, 0, 2, 0, 0)   \
    X(Q4_1, 16, 0, 4, 0, 0)   \
    X(Q5_0, 16, 4, 2, 0, 0)   \
    X(Q5_1, 16, 4, 4, 0, 0)   \
    X(Q8_0, 16, 16, 2, 0, 0)  \
    X(IQ4_NL, 16, 0, 2, 0, 0) \
    X(MXFP4, 16, 0, 1, 0, 0)  \
    X(Q2_K, 8, 0, 2, 4, 0)    \
    X(Q3_K, 8, 4, 1, 4, 2)    \
    X(Q4_K, 16, 0, 0, 16, 0)  \
    X(Q5_K, 16, 4, 0, 16, 0)  \
    X(Q6_K, 16, 8, 2, 0, 2)   \
    X(IQ1_S, 4, 0, 2, 0, 2)   \
    X(IQ1_M, 4, 0, 2, 8, 0)   \
    X(IQ2_XXS, 8, 0, 0, 0, 2) \
    X(IQ2_XS, 8, 0, 1, 0, 2)  \
    X(IQ2_S, 4, 4, 1, 8, 2)   \
    X(IQ3_XXS, 8, 4, 0, 0, 2) \
    X(IQ3_S, 8, 4, 1, 4, 2)   \
    X(IQ4_XS, 16, 0, 0, 8, 0)

struct packed_factors {
    uint16_t scale, offset;
    uint32_t offsets_high; /* nibble g: the top four bits of group g's offset factor */
    uint8_t factors[8];    /* group g's scale factor, under the low two bits of its offset's */
};
