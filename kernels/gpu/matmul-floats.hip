/* F32 matrices times any number of vectors, with nothing rounded. In real files these matrices are
 * small, such as a router, so the kernels are shaped to keep many processors busy with few rows. */
#include "kernels/gpu/product.h"

/* What it takes to finish one result, besides its sums. */
struct result_end {
    float *out;
    float bias, previous;
};

DEVICE result_end load_result_end(const floats_arguments &a, const product &p, uint32_t token,
                                  uint32_t row) {
    float *out = p.out + static_cast<uint64_t>(token) * p.rows + row;

    return {out, p.bias ? p.bias[row] : 0, finish_reads_output(a.products.finish) ? *out : 0};
}

DEVICE void finish_result(const floats_arguments &a, const result_end &end, float sum,
                          float squares) {
    *end.out =
        finish_value(a.products, sum * norm_factor(a.input, squares) + end.bias, end.previous);
}

KERNEL(FLOATS_THREADS, 2) matvec_floats(const floats_arguments a) {
    __shared__ vector<float, FLOATS_WAVES> wave_sums, wave_squares;
    const product &p = product_of_block(a.products, block_x());
    uint32_t row = block_x() - p.first_block, column = thread_index() * 8;
    const uint8_t *weights = p.weights + static_cast<uint64_t>(row) * p.row_bytes;
    stored_group piece =
        fetch_piece<TENSOR_F32, true>(weights, min(column, a.input.columns - 1) / 8);
    input_piece input = load_input(a.input, block_y(), column);
    float sum = 0, squares = 0;

    keep_load_order();
    result_end end = load_result_end(a, p, block_y(), row);
    NO_UNROLL for (;;) {
        sum += dot(decode_piece<TENSOR_F32>(piece), input.values * input.norm);
        squares += dot(input.values, input.values);
        column += FLOATS_THREADS * 8;
        if (column >= a.input.columns)
            break;
        piece = fetch_piece<TENSOR_F32, true>(weights, column / 8);
        input = load_input(a.input, block_y(), column);
    }
    store_at(&wave_sums, wave_index(), lanes_sum(sum));
    store_at(&wave_squares, wave_index(), lanes_sum(squares));
    block_barrier();
    if (thread_index() == 0)
        finish_result(a, end, dot(wave_sums, 1), dot(wave_squares, 1));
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
        finish_result(a, load_result_end(a, p, token, row), my_sum, my_squares);
}
