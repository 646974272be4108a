/* F32 matrices times any number of vectors, with nothing rounded. In real files these matrices are
 * small, such as a router, so a whole block shares a few rows and reads them in one go. */
#include "kernels/gpu/product.h"

constexpr uint32_t WAVES = FLOATS_THREADS / WAVE_SIZE;

/* For one token. */
struct token_sums {
    f32x4 products; /* with each of the rows */
    float squares;
};

KERNEL(FLOATS_THREADS, 2) matmul_floats(const floats_arguments a) {
    __shared__ float of_waves[WAVES][FLOATS_TOKENS][FLOATS_ROWS + 1];
    const product &p = product_of_block(a.products, block_x());
    uint32_t first_row = (block_x() - p.first_block) * FLOATS_ROWS, columns = a.input.columns;
    uint32_t first_token = block_y() * FLOATS_TOKENS;
    uint32_t n_tokens = min<uint32_t>(a.n_tokens - first_token, FLOATS_TOKENS);
    token_sums sums[FLOATS_TOKENS] = {};

    NO_UNROLL for (uint32_t c = thread_index() * 8; c < columns; c += FLOATS_THREADS * 8) {
        f32x8 norm = load_columns(a.input.norm, c, columns, 1), weights[FLOATS_ROWS];
        f32x8 inputs[FLOATS_TOKENS];

        UNROLL for (uint32_t r = 0; r < FLOATS_ROWS; r++) {
            uint64_t row = min(first_row + r, p.rows - 1);

            weights[r] = decode_piece<TENSOR_F32>(
                fetch_piece<TENSOR_F32>(p.weights + row * p.row_bytes, c / 8));
        }
        UNROLL for (uint32_t i = 0; i < FLOATS_TOKENS; i++) {
            const float *row = a.input.rows + static_cast<uint64_t>(first_token + i) * columns;

            inputs[i] = load_columns(row, c, i < n_tokens ? columns : 0, 0);
        }
        UNROLL for (uint32_t i = 0; i < FLOATS_TOKENS; i++) {
            if (i >= n_tokens)
                break;
            sums[i].squares += dot(inputs[i], inputs[i]);
            UNROLL for (uint32_t r = 0; r < FLOATS_ROWS; r++) {
                sums[i].products[r] += dot(weights[r] * norm, inputs[i]);
            }
        }
    }
    UNROLL for (uint32_t i = 0; i < FLOATS_TOKENS; i++) {
        if (i >= n_tokens)
            break;
        UNROLL for (uint32_t r = 0; r <= FLOATS_ROWS; r++) {
            float sum = lanes_sum<WAVE_SIZE, float>(
                r < FLOATS_ROWS ? sums[i].products[r % FLOATS_ROWS] : sums[i].squares);

            if (lane_index() == 0)
                of_waves[wave_index()][i][r] = sum;
        }
    }
    block_barrier();

    uint32_t i = thread_index() / FLOATS_ROWS, r = thread_index() % FLOATS_ROWS,
             row = first_row + r;
    if (i >= n_tokens || row >= p.rows)
        return;

    float total = 0, squares = 0;
    UNROLL for (uint32_t w = 0; w < WAVES; w++) {
        total += of_waves[w][i][r];
        squares += of_waves[w][i][FLOATS_ROWS];
    }
    float *out = p.out + static_cast<uint64_t>(first_token + i) * p.rows + row;
    float value = total * norm_factor(a.input, squares) + (p.bias ? p.bias[row] : 0);
    *out = finish_value(a.products, value, finish_reads_output(a.products.finish) ? *out : 0);
}
