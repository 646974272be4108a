/* How a matrix's rows lie in device memory. Compiles as C and as HIP.
 *
 * A file's blocks are of odd sizes and mix their fields. Loading sorts each row into planes of the
 * same total size, so that a lane reads a *group* of 32 weights with aligned loads and its
 * neighbours read the groups beside it:
 *
 *   values   16 bytes a group. Byte i holds the top four bits of weight i in its high nibble and
 *            of weight i + 16 in its low one. Weights are centred and signed, so masking gives the
 *            bytes that a dot product takes. IQ4 and MXFP4 hold table indices instead, and Q8_0
 *            its first 16 weights.
 *   extra    The bits below those. Five-bit types: a word, in which bit w of byte b belongs to
 *            weight 4w + b. Q6_K: a word for each 16 weights, with bits 2w and 2w + 1 likewise.
 *            Q8_0: its other 16 weights.
 *   scales   Q4_K and Q5_K: a struct packed_factors for each eight groups. Q6_K: two factors a
 *            group, and after all of those a half for each eight groups. Other types: the fields
 *            that open each of the file's blocks.
 *
 * Rows of floats stay as they are, padded with zeros to a whole group. */
#pragma once

#include "kernels/blocks.h"

#define GROUP_VALUES 32
#define GROUP_VALUE_BYTES 16
#define SUPERBLOCK_GROUPS 8

#define EXTRA_BYTES(type)                                                           \
    ((type) == TENSOR_Q8_0                                                     ? 16 \
     : (type) == TENSOR_Q6_K                                                   ? 8  \
     : (type) == TENSOR_Q5_0 || (type) == TENSOR_Q5_1 || (type) == TENSOR_Q5_K ? 4  \
                                                                               : 0)
#define IS_FLOAT_TYPE(type) ((type) == TENSOR_F32 || (type) == TENSOR_F16 || (type) == TENSOR_BF16)

struct packed_factors {
    uint16_t scale, offset;
    uint32_t offsets_high; /* nibble g: the top four bits of group g's offset factor */
    uint8_t factors[8];    /* group g's scale factor, under the low two bits of its offset's */
};
