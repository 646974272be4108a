/* A batch's tokens become rows of the embedding table. */
#include "kernels/gpu/weights.h"

template <tensor_type TYPE>
DEVICE void copy_row(const uint8_t *row, uint32_t columns, float scale, float *out) {
    if constexpr (IS_FLOAT_TYPE(TYPE)) {
        NO_UNROLL for (uint32_t i = thread_index(); i < columns / 4; i += EMBED_THREADS) {
            f32x8 values = decode_piece<TYPE>(fetch_piece<TYPE>(row, i / 2));

            store_at<f32x4>(out, i, (i % 2 ? values.hi : values.lo) * scale);
        }
    } else {
        uint32_t n_groups = columns / GROUP_VALUES;

        NO_UNROLL for (uint32_t g = thread_index(); g < n_groups; g += EMBED_THREADS) {
            group weights = decode_group<TYPE>(fetch_group<TYPE>(row, n_groups, g), g);

            UNROLL for (uint32_t w = 0; w < 8; w++) {
                f32x4 levels = convert<f32x4>(bit_cast<vector<int8_t, 4>>(weights.words[w]));

                store_at<f32x4>(out, 8 * g + w,
                                (levels * weights.scales[w / 4] + weights.offsets[w / 4]) * scale);
            }
        }
    }
}

KERNEL(EMBED_THREADS, 1) embed(const embed_arguments a) {
    uint32_t index = a.by_position ? a.state->rows[block_x()].position
                                   : static_cast<uint32_t>(a.state->tokens[block_x()]);
    const uint8_t *row = a.table + static_cast<uint64_t>(index) * a.row_bytes;
    float *out = a.out + static_cast<uint64_t>(block_x()) * a.columns;

    WITH_TYPE(a.type, copy_row, row, a.columns, a.scale, out)
}
