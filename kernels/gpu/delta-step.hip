/* Gated DeltaNet token by token, in one launch: for decoding, and for checking guessed tokens.
 *
 * A block keeps one head's matrix in its registers, so it reads and writes the matrix once however
 * many tokens it takes. A wave has 8 key indices of it, and a lane 4 values of each. */
#include "kernels/gpu/delta.h"

constexpr uint32_t WAVES = DELTA_STEP_THREADS / WAVE_SIZE;
constexpr uint32_t WAVE_KEYS = DELTA_HEAD_SIZE_MAX / WAVES;
constexpr uint32_t INPUT_WAVES = DELTA_HEAD_SIZE_MAX / WAVE_SIZE;

struct step_shared {
    alignas(32) float convolved[DELTA_VALUE + 1][DELTA_HEAD_SIZE_MAX];
    f32x4 times_query[WAVES][WAVE_SIZE], times_key[WAVES][WAVE_SIZE];
    f32x4 change[WAVE_SIZE];
    float beta, decay;
};

/* The first position that the stored matrix has not taken in. */
DEVICE uint32_t first_waiting(const delta_head &head) {
    float start = static_cast<float>(head.position), settled = max(head.ring[0], 0.0F);
    float n_waiting = settled < start ? min<float>(start - settled, DELTA_SHORT_SPAN_MAX - 1) : 0;

    return head.position - uniform(static_cast<uint32_t>(n_waiting));
}

/* One wave adds up the others' products, leaves the change in shared memory, and returns the
 * token's output. */
DEVICE f32x4 solve(const delta_arguments &a, step_shared &shared) {
    uint32_t lane = lane_index();
    auto query = load_at<f32x4>(shared.convolved[DELTA_QUERY], lane);
    auto key = load_at<f32x4>(shared.convolved[DELTA_KEY], lane);
    auto value = load_at<f32x4>(shared.convolved[DELTA_VALUE], lane);
    float of_query = query_scale(a, lanes_sum(sum_of(query * query)));
    float of_key = key_scale(lanes_sum(sum_of(key * key)));
    float overlap = lanes_sum(sum_of(query * key));
    f32x4 times_query = 0, times_key = 0;

    _Pragma("unroll 4") for (uint32_t wave = 0; wave < WAVES; wave++) {
        times_query += shared.times_query[wave][lane];
        times_key += shared.times_key[wave][lane];
    }
    f32x4 change = (value - times_key * (shared.decay * of_key)) * (shared.beta * of_key);
    shared.change[lane] = change;
    return (times_query * shared.decay + change * overlap) * of_query;
}

/* Takes the convolved inputs into the matrix. Returns the token's output in the first wave. */
DEVICE f32x4 take_token(const delta_arguments &a, step_shared &shared, f32x4 (&matrix)[WAVE_KEYS]) {
    uint32_t wave = uniform(wave_index()), lane = lane_index();
    auto query = load_at<f32x8>(shared.convolved[DELTA_QUERY], wave);
    auto key = load_at<f32x8>(shared.convolved[DELTA_KEY], wave);
    float decay = shared.decay;
    f32x4 times_query = 0, times_key = 0, output = 0;

    UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
        times_query += matrix[i] * query[i];
        times_key += matrix[i] * key[i];
    }
    shared.times_query[wave][lane] = times_query;
    shared.times_key[wave][lane] = times_key;
    block_barrier();
    if (wave == 0)
        output = solve(a, shared);
    block_barrier();

    f32x4 change = shared.change[lane];
    UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
        matrix[i] = matrix[i] * decay + change * key[i];
    }
    return output;
}

/* x runs over value heads, y over spans. For a long span it only brings the matrix up to the span's
 * start, and leaves the rest to the kernels of delta-chunks.hip. */
KERNEL(DELTA_STEP_THREADS, 1) delta_step(const delta_arguments a) {
    __shared__ step_shared shared;
    const delta_head head = find_head(a, block_x(), block_y());
    uint32_t wave = uniform(wave_index()), lane = lane_index();

    constexpr uint32_t STRIP_LANES = DELTA_STRIP / 4;
    bool has_values = lane * 4 < a.head_size,
         has_matrix =
             lane / STRIP_LANES * DELTA_STRIP < a.head_size && wave * WAVE_KEYS < a.head_size;
    uint32_t corner =
        (lane / STRIP_LANES * a.head_size + wave * WAVE_KEYS) * STRIP_LANES + lane % STRIP_LANES;
    f32x4 matrix[WAVE_KEYS] = {};
    if (has_matrix && head.position > 0) {
        UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
            matrix[i] = load_at<f32x4>(head.matrix, corner + i * STRIP_LANES);
        }
    }

    /* A thread follows one channel. Four waves each take the query, the key and the value, and the
     * next two the beta and the alpha. */
    bool convolves = wave < DELTA_BETA * INPUT_WAVES;
    uint32_t input = convolves ? wave / INPUT_WAVES : wave - DELTA_BETA * (INPUT_WAVES - 1);
    uint32_t element = convolves ? thread_index() % DELTA_HEAD_SIZE_MAX : lane;
    bool has_channel = convolves ? element < a.head_size : input <= DELTA_ALPHA && lane == 0;
    delta_channel channel = find_channel(a, head, min<uint32_t>(input, DELTA_ALPHA), element);
    delta_channel gates = find_channel(a, head, DELTA_GATE, lane * 4);
    f32x4 taps = convolves && has_channel ? load_taps(a, head, input, element) : 0;
    bool finishes = wave == 0 && has_values;
    f32x4 norm = finishes ? load_at<f32x4>(a.norm, lane) : 0;
    float rate = a.decay_rates[head.index], bias = a.alpha_biases[head.index];

    bool is_short = head.n_tokens <= DELTA_SHORT_SPAN_MAX;
    uint32_t settled = head.position + is_short,
             end = head.position + (is_short ? head.n_tokens : 0);
    uint32_t position = first_waiting(head);
    f32x4 window = 0;
    if (has_channel) {
        UNROLL for (uint32_t j = 0; j < DELTA_TAPS; j++) {
            window[j] = read_position(a, head, channel, position, DELTA_TAPS - 1 - j);
        }
    }

    NO_UNROLL for (;; position++) {
        if (position == settled && has_matrix) {
            UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
                store_at(head.matrix, corner + i * STRIP_LANES, matrix[i]);
            }
        }
        if (position == end)
            break;

        bool is_new = position >= head.position;
        uint32_t token = position - head.position;
        float next =
            has_channel && position + 1 < end ? read_position(a, head, channel, position + 1) : 0;
        f32x4 gate =
            is_new && finishes
                ? load<f32x4>(gates.in_batch + static_cast<uint64_t>(token) * gates.row_length)
                : 0;
        if (has_channel && is_new)
            ring_value(a, head, channel, position) = window.w;
        if (convolves)
            shared.convolved[input][element] = convolve(window, taps);
        else if (has_channel && input == DELTA_BETA)
            shared.beta = logistic(window.w);
        else if (has_channel)
            shared.decay = fast_exp2(log_decay(window.w + bias, rate));
        block_barrier();

        f32x4 output = take_token(a, shared, matrix);
        if (wave == 0 && is_new) {
            output = finish_output(a, output, norm, gate);
            if (has_values)
                store_at(output_of(a, head, token), lane, output);
        }
        window = f32x4{window.y, window.z, window.w, next};
    }
    if (is_short && thread_index() == 0)
        head.ring[0] = static_cast<float>(settled);
}
