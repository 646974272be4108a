/* Gated DeltaNet for a long span, in chunks of 16 tokens.
 *
 * Within a chunk, every token's key and query multiply the matrix as the chunk found it. What the
 * chunk's own tokens did to the matrix meanwhile follows from the overlaps of their keys, which
 * delta_prepare computes for all chunks at once. Only delta_scan goes from chunk to chunk. All
 * arithmetic is F32, because an error in the matrix lasts for the rest of the sequence. */
#include "kernels/gpu/delta.h"

constexpr uint32_t CHUNK = DELTA_CHUNK_TOKENS;

struct prepare_shared {
    /* The padding puts neighbouring rows in different banks. */
    alignas(16) float convolved[DELTA_KEY + 1][CHUNK][DELTA_HEAD_SIZE_MAX + 4];
    float betas[CHUNK], log_decays[CHUNK];
};

/* A thread convolves one element of the queries, keys or values, for all tokens of the chunk. */
DEVICE void convolve_chunk(const delta_arguments &a, const delta_head &head, uint32_t first_token,
                           prepare_shared &shared, delta_terms &terms) {
    uint32_t input = uniform(thread_index() / DELTA_HEAD_SIZE_MAX);
    uint32_t element = thread_index() % DELTA_HEAD_SIZE_MAX,
             nearest = min(element, a.head_size - 1);
    delta_channel channel = find_channel(a, head, input, nearest);
    f32x4 taps = element < a.head_size ? load_taps(a, head, input, element) : 0;
    auto *out = input == DELTA_QUERY ? terms.shared.queries
                : input == DELTA_KEY ? terms.shared.keys
                                     : terms.values;
    float values[DELTA_TAPS - 1 + CHUNK];

    UNROLL for (uint32_t j = 0; j < DELTA_TAPS - 1; j++) {
        values[j] =
            read_position(a, head, channel, head.position + first_token, DELTA_TAPS - 1 - j);
    }
    UNROLL for (uint32_t t = 0; t < CHUNK; t++) {
        values[DELTA_TAPS - 1 + t] = read_token(channel, min(first_token + t, head.n_tokens - 1));
    }
    UNROLL for (uint32_t t = 0; t < CHUNK; t++) {
        float convolved =
            convolve(f32x4{values[t], values[t + 1], values[t + 2], values[t + 3]}, taps);

        out[t][element] = convolved;
        if (input != DELTA_VALUE)
            shared.convolved[input][t][element] = convolved;
    }
}

/* A thread works out how token s acts on token t. */
DEVICE void weigh_pair(const delta_arguments &a, const prepare_shared &shared, uint32_t t,
                       uint32_t s, delta_shared_terms &terms) {
    f32x4 query_squares = 0, key_squares = 0, earlier_squares = 0, with_query = 0, with_key = 0;

    _Pragma("unroll 2") for (uint32_t i = 0; i < a.head_size / 4; i++) {
        auto query = load_at<f32x4>(shared.convolved[DELTA_QUERY][t], i);
        auto key = load_at<f32x4>(shared.convolved[DELTA_KEY][t], i);
        auto earlier = load_at<f32x4>(shared.convolved[DELTA_KEY][s], i);

        query_squares += query * query;
        key_squares += key * key;
        earlier_squares += earlier * earlier;
        with_query += query * earlier;
        with_key += key * earlier;
    }
    float since_start = 0, since_earlier = 0;
    UNROLL for (uint32_t j = 0; j < CHUNK; j++) {
        since_start += j <= t ? shared.log_decays[j] : 0;
        since_earlier += j <= t && j > s ? shared.log_decays[j] : 0;
    }

    float of_query = query_scale(a, sum_of(query_squares));
    float of_key = -shared.betas[t] * key_scale(sum_of(key_squares));
    float left = s <= t ? fast_exp2(since_earlier) * key_scale(sum_of(earlier_squares)) : 0;
    terms.on_change[t][s] = of_key * left * sum_of(with_key);
    terms.on_output[t][s] = of_query * left * sum_of(with_query);
    if (t == CHUNK - 1)
        terms.on_matrix[s] = left;
    if (s == 0) {
        float decay = fast_exp2(since_start);

        terms.betas[t] = shared.betas[t];
        terms.of_key[t] = of_key * decay;
        terms.of_query[t] = of_query * decay;
        terms.decays[t] = decay;
    }
}

/* x runs over value heads, y over chunks. */
KERNEL(DELTA_PREPARE_THREADS, 2) delta_prepare(const delta_arguments a) {
    __shared__ prepare_shared shared;
    const delta_head head = find_head(a, block_x(), a.span);
    delta_terms &terms = a.terms[block_y() * a.n_value_heads + head.index];
    uint32_t t = thread_index(), first_token = block_y() * CHUNK;

    if (t < CHUNK) {
        uint32_t token = min(first_token + t, head.n_tokens - 1);
        float beta = read_token(find_channel(a, head, DELTA_BETA, 0), token);
        float alpha = read_token(find_channel(a, head, DELTA_ALPHA, 0), token);
        bool inside = token == first_token + t;

        shared.betas[t] = inside ? logistic(beta) : 0;
        shared.log_decays[t] =
            inside ? log_decay(alpha + a.alpha_biases[head.index], a.decay_rates[head.index]) : 0;
    }
    convolve_chunk(a, head, first_token, shared, terms);
    block_barrier();
    if (t < CHUNK * CHUNK)
        weigh_pair(a, shared, t / CHUNK, t % CHUNK, terms.shared);
}

constexpr uint32_t SCAN_WAVES = DELTA_SCAN_THREADS / WAVE_SIZE;
constexpr uint32_t WAVE_KEYS = DELTA_HEAD_SIZE_MAX / SCAN_WAVES;
constexpr uint32_t TERM_PIECES = sizeof(delta_shared_terms) / sizeof(f32x4);
constexpr uint32_t THREAD_PIECES = (TERM_PIECES + DELTA_SCAN_THREADS - 1) / DELTA_SCAN_THREADS;

struct scan_shared {
    alignas(16) delta_shared_terms terms;
    float times_query[CHUNK][SCAN_WAVES][WAVE_SIZE], times_key[CHUNK][SCAN_WAVES][WAVE_SIZE];
    /* Each thread's own, kept here so that a loop can index them. */
    float changes[CHUNK][DELTA_SCAN_THREADS];
};

/* A thread's part of a strip: one value for each of its wave's key indices. */
using strip_part = f32x4[WAVE_KEYS / 4];

/* A thread's part of the next chunk's terms, on their way to shared memory. */
struct fetched_terms {
    f32x4 pieces[THREAD_PIECES];
    float values[CHUNK];
};

DEVICE uint32_t piece_index(uint32_t i) {
    return min(i * DELTA_SCAN_THREADS + thread_index(), TERM_PIECES - 1);
}

DEVICE fetched_terms fetch_terms(const delta_terms &terms, uint32_t column) {
    fetched_terms fetched;

    UNROLL for (uint32_t i = 0; i < THREAD_PIECES; i++) {
        fetched.pieces[i] = load_at<f32x4>(&terms.shared, piece_index(i));
    }
    UNROLL for (uint32_t t = 0; t < CHUNK; t++) {
        fetched.values[t] = terms.values[t][column];
    }
    return fetched;
}

DEVICE void multiply_chunk(scan_shared &shared, const strip_part &matrix, uint32_t wave) {
    _Pragma("unroll 2") for (uint32_t t = 0; t < CHUNK; t++) {
        f32x4 times_query = 0, times_key = 0;

        UNROLL for (uint32_t i = 0; i < WAVE_KEYS / 4; i++) {
            times_query +=
                matrix[i] * load_at<f32x4>(shared.terms.queries[t], wave * WAVE_KEYS / 4 + i);
            times_key += matrix[i] * load_at<f32x4>(shared.terms.keys[t], wave * WAVE_KEYS / 4 + i);
        }
        shared.times_query[t][wave][lane_index()] = sum_of(times_query);
        shared.times_key[t][wave][lane_index()] = sum_of(times_key);
    }
}

DEVICE float sum_waves(const float (&products)[SCAN_WAVES][WAVE_SIZE]) {
    float sum = 0;

    UNROLL for (const auto &of_wave : products) {
        sum += of_wave[lane_index()];
    }
    return sum;
}

/* Turns the values into the tokens' changes. Every wave needs them all, and solves for them itself
 * rather than wait for another. */
DEVICE void solve_chunk(scan_shared &shared, float (&values)[CHUNK]) {
    const delta_shared_terms &terms = shared.terms;

    UNROLL for (uint32_t t = 0; t < CHUNK; t++) {
        float change =
            values[t] * terms.betas[t] + sum_waves(shared.times_key[t]) * terms.of_key[t];

        UNROLL for (uint32_t s = 0; s < t; s++) {
            change += values[s] * terms.on_change[t][s];
        }
        values[t] = change;
        shared.changes[t][thread_index()] = change * terms.on_matrix[t];
    }
}

DEVICE float output_at(const scan_shared &shared, const float (&changes)[CHUNK], uint32_t t) {
    float output = sum_waves(shared.times_query[t]) * shared.terms.of_query[t];

    UNROLL for (uint32_t s = 0; s < CHUNK; s++) {
        output += changes[s] * shared.terms.on_output[t][s];
    }
    return output;
}

DEVICE void update_matrix(const scan_shared &shared, strip_part &matrix, uint32_t wave) {
    UNROLL for (f32x4 &part : matrix) {
        part *= shared.terms.decays[CHUNK - 1];
    }
    _Pragma("unroll 2") for (uint32_t t = 0; t < CHUNK; t++) {
        float change = shared.changes[t][thread_index()];

        UNROLL for (uint32_t i = 0; i < WAVE_KEYS / 4; i++) {
            matrix[i] += load_at<f32x4>(shared.terms.keys[t], wave * WAVE_KEYS / 4 + i) * change;
        }
    }
}

/* x runs over strips, y over value heads. A lane has one of the strip's columns. */
KERNEL(DELTA_SCAN_THREADS, 2) delta_scan(const delta_arguments a) {
    __shared__ scan_shared shared;
    const delta_head head = find_head(a, block_y(), a.span);
    uint32_t wave = uniform(wave_index()), column = block_x() * DELTA_STRIP + lane_index();
    uint32_t corner = (block_x() * a.head_size + wave * WAVE_KEYS) * DELTA_STRIP + lane_index();
    uint32_t n_keys = a.head_size - min(wave * WAVE_KEYS, a.head_size);
    const delta_terms *terms = a.terms + head.index;
    strip_part matrix = {};

    UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
        if (i / 8 * 8 < n_keys)
            matrix[i / 4][i % 4] = head.matrix[corner + i * DELTA_STRIP];
    }
    fetched_terms next = fetch_terms(*terms, column);
    NO_UNROLL for (uint32_t first = 0; first < head.n_tokens; first += CHUNK) {
        fetched_terms now = next;

        block_barrier(); /* all have finished with the last chunk */
        UNROLL for (uint32_t i = 0; i < THREAD_PIECES; i++) {
            store_at(&shared.terms, piece_index(i), now.pieces[i]);
        }
        block_barrier();
        multiply_chunk(shared, matrix, wave);
        block_barrier();

        /* No barrier comes between these loads and their use. */
        terms += a.n_value_heads;
        if (first + CHUNK < head.n_tokens)
            next = fetch_terms(*terms, column);
        solve_chunk(shared, now.values);
        NO_UNROLL for (uint32_t t = wave; t < CHUNK; t += SCAN_WAVES) {
            float output = output_at(shared, now.values, t);

            if (first + t < head.n_tokens && column < a.head_size)
                output_of(a, head, first + t)[column] = output;
        }
        update_matrix(shared, matrix, wave);
    }
    UNROLL for (uint32_t i = 0; i < WAVE_KEYS; i++) {
        if (i / 8 * 8 < n_keys)
            head.matrix[corner + i * DELTA_STRIP] = matrix[i / 4][i % 4];
    }
}

/* Keeps a token's inputs for the convolution of the next span. */
DEVICE void keep_inputs(const delta_arguments &a, const delta_head &head, uint32_t token) {
    UNROLL for (uint32_t input = 0; input <= DELTA_ALPHA; input++) {
        for (uint32_t i = lane_index(); i < (input < DELTA_BETA ? a.head_size : 1);
             i += WAVE_SIZE) {
            delta_channel channel = find_channel(a, head, input, i);

            ring_value(a, head, channel, head.position + token) = read_token(channel, token);
        }
    }
}

/* Normalises and gates the outputs in place. x runs over value heads, y over tokens, a wave each.
 */
KERNEL(DELTA_FINISH_THREADS, 1) delta_finish(const delta_arguments a) {
    const delta_head head = find_head(a, block_x(), a.span);
    uint32_t token = block_y() * (DELTA_FINISH_THREADS / WAVE_SIZE) + uniform(wave_index());
    uint32_t lane = lane_index();
    if (token >= head.n_tokens)
        return;

    float *out = output_of(a, head, token);
    f32x4 values = 0, norm = 0, gates = 0;
    if (lane * 4 < a.head_size) {
        delta_channel channel = find_channel(a, head, DELTA_GATE, lane * 4);

        values = load_at<f32x4>(out, lane);
        norm = load_at<f32x4>(a.norm, lane);
        gates = load<f32x4>(channel.in_batch + static_cast<uint64_t>(token) * channel.row_length);
    }
    values = finish_output(a, values, norm, gates);
    if (lane * 4 < a.head_size)
        store_at(out, lane, values);

    if (token + DELTA_TAPS > head.n_tokens)
        keep_inputs(a, head, token);
    if (token == 0 && lane == 0)
        head.ring[0] = static_cast<float>(head.position + head.n_tokens);
}
