/* F32 matrices times any number of vectors, with nothing rounded. In real files these matrices are
 * small, such as a router, so the kernels are shaped to keep many processors busy with few rows. */
#include "kernels/gpu/product.h"

DEVICE void finish_product(const floats_arguments &a, const product &p, uint32_t token,
                           uint32_t row, float sum, float squares) {
    float *out = p.out + static_cast<uint64_t>(token) * p.rows + row;
    float value = sum * norm_factor(a.input, squares) + (p.bias ? p.bias[row] : 0);

    *out = finish_value(a.products, value, finish_reads_output(a.products.finish) ? *out : 0);
}

KERNEL(FLOATS_THREADS, 2) matvec_floats(const floats_arguments a) {
    __shared__ f32x2 of_waves[FLOATS_WAVES];
    const product &p = product_of_block(a.products, block_x());
    uint32_t row = block_x() - p.first_block;
    const uint8_t *weights = p.weights + static_cast<uint64_t>(row) * p.row_bytes;
    float sum = 0, squares = 0;

    NO_UNROLL for (uint32_t c = thread_index() * 8; c < a.input.columns; c += FLOATS_THREADS * 8) {
        f32x8 piece = decode_piece<TENSOR_F32>(fetch_piece<TENSOR_F32>(weights, c / 8));
        input_piece input = load_input(a.input, block_y(), c);

        sum += dot(piece, input.values * input.norm);
        squares += dot(input.values, input.values);
    }
    f32x2 of_wave = {lanes_sum(sum), lanes_sum(squares)};
    if (lane_index() == 0)
        of_waves[wave_index()] = of_wave;
    block_barrier();
    if (thread_index() > 0)
        return;

    UNROLL for (uint32_t w = 1; w < FLOATS_WAVES; w++) {
        of_wave += of_waves[w];
    }
    finish_product(a, p, block_y(), row, of_wave.x, of_wave.y);
}

DEVICE float add_products(float sum, f32x4 a, f32x4 b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

/* Past the end of the matrix or of the batch, a wave repeats the last row or token. */
KERNEL(FLOATS_THREADS, 2) matmul_floats(const floats_arguments a) {
    static_assert(FLOATS_TOKENS * FLOATS_WAVE_ROWS == WAVE_SIZE, "a lane finishes each result");
    const product &p = product_of_block(a.products, block_x());
    uint32_t first_row =
        ((block_x() - p.first_block) * FLOATS_WAVES + uniform(wave_index())) * FLOATS_WAVE_ROWS;
    uint32_t first_token = block_y() * FLOATS_TOKENS, columns = a.input.columns;
    float sums[FLOATS_TOKENS][FLOATS_WAVE_ROWS] = {}, squares[FLOATS_TOKENS] = {};
    if (first_row >= p.rows)
        return;

    NO_UNROLL for (uint32_t c = lane_index(); c < columns / 4; c += WAVE_SIZE) {
        f32x4 norm = a.input.norm ? load_at<f32x4>(a.input.norm, c) : 1, weights[FLOATS_WAVE_ROWS];

        UNROLL for (uint32_t r = 0; r < FLOATS_WAVE_ROWS; r++) {
            uint64_t row = min(first_row + r, p.rows - 1);

            weights[r] = load_at<f32x4>(p.weights + row * p.row_bytes, c) * norm;
        }
        UNROLL for (uint32_t i = 0; i < FLOATS_TOKENS; i++) {
            uint64_t token = min(first_token + i, a.n_tokens - 1);
            f32x4 input = load_at<f32x4>(a.input.rows + token * columns, c);

            squares[i] = add_products(squares[i], input, input);
            UNROLL for (uint32_t r = 0; r < FLOATS_WAVE_ROWS; r++) {
                sums[i][r] = add_products(sums[i][r], weights[r], input);
            }
        }
    }

    float my_sum = 0, my_squares = 0;
    UNROLL for (uint32_t i = 0; i < FLOATS_TOKENS; i++) {
        float all_squares = lanes_sum(squares[i]);

        UNROLL for (uint32_t r = 0; r < FLOATS_WAVE_ROWS; r++) {
            float sum = lanes_sum(sums[i][r]);
            bool mine = lane_index() == i * FLOATS_WAVE_ROWS + r;

            my_sum = mine ? sum : my_sum;
            my_squares = mine ? all_squares : my_squares;
        }
    }
    uint32_t token = first_token + lane_index() / FLOATS_WAVE_ROWS;
    uint32_t row = first_row + lane_index() % FLOATS_WAVE_ROWS;
    if (token < a.n_tokens && row < p.rows)
        finish_product(a, p, token, row, my_sum, my_squares);
}
