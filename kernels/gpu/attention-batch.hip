/* Attention for a batch, on the matrix units, with a running softmax so that no matrix of scores
 * is ever stored.
 *
 * A *query* is one head of one token. Those that share a KV head are numbered token by token, and
 * a wave takes sixteen of them. */
#include "kernels/gpu/heads.h"
#include "kernels/gpu/tile.h"

/* Rotates the queries in place, and fills the caches. A wave takes a head: x runs over those of the
 * queries, keys and values in turn, y over tokens. */
KERNEL(ATTENTION_THREADS, 1) rotate_batch(const attention_arguments a) {
    uint32_t head = block_x() * (ATTENTION_THREADS / WAVE_SIZE) + wave_index(), token = block_y();
    uint32_t position = a.state->position + token;

    if (head < a.n_heads) {
        float *query = head_of(a.queries, token, a.n_heads, head, a.head_size);

        rotate_head(a, query, a.query_norm, a.n_rotated, position, query);
    } else if (head < a.n_heads + 2 * a.n_kv_heads) {
        bool key = head < a.n_heads + a.n_kv_heads;
        uint32_t kv_head = head - a.n_heads - (key ? 0 : a.n_kv_heads);

        rotate_head(a, head_of(key ? a.keys : a.values, token, a.n_kv_heads, kv_head, a.head_size),
                    key ? a.key_norm : nullptr, key ? a.n_rotated : 0, position,
                    cache_row(a, key ? a.key_cache : a.value_cache, kv_head, position));
    }
}

constexpr uint32_t STEP_KEYS = 32;
constexpr uint32_t KEY_TILES = STEP_KEYS / TILE;

/* Heads are padded with zeros to SIZE values. */
template <uint32_t SIZE> struct batch_attention {
    static constexpr uint32_t PIECES = SIZE / 8, STRIDE = SIZE + TILE_PADDING;
    /* A thread moves a piece of two neighbouring positions in each of so many passes. */
    static constexpr uint32_t PASSES = PIECES * STEP_KEYS / 2 / ATTENTION_TILE_THREADS;

    struct shared_memory {
        alignas(16) half queries[ATTENTION_TILE_QUERIES][STRIDE], keys[STEP_KEYS][STRIDE];
        alignas(16) half values[SIZE][STEP_KEYS + TILE_PADDING]; /* transposed */
    };

    struct stored_step {
        f16x8 keys[PASSES][2], values[PASSES][2];
    };

    const attention_arguments &a;
    shared_memory &shared;
    uint32_t first_query, n_queries, first_position;
    tile_sum outputs[SIZE / TILE];
    softmax_state states[TILE_LANE_ROWS];

    DEVICE uint32_t position_of(uint32_t query) const {
        return first_position + min(query, n_queries - 1) / a.group_size;
    }

    DEVICE float *head_in(float *rows, uint32_t query) const {
        uint32_t head = block_y() * a.group_size + query % a.group_size;

        return head_of(rows, query / a.group_size, a.n_heads, head, a.head_size);
    }

    DEVICE uint32_t lane_query(uint32_t lane_row) const {
        return first_query + wave_index() * TILE + tile_row(lane_row);
    }

    DEVICE void stage_queries() {
        constexpr uint32_t ROW_THREADS = ATTENTION_TILE_THREADS / ATTENTION_TILE_QUERIES;
        uint32_t row = thread_index() / ROW_THREADS;
        const float *query = head_in(a.queries, min(first_query + row, n_queries - 1));

        UNROLL for (uint32_t i = 0; i < SIZE / 4; i += ROW_THREADS) {
            uint32_t at = i + thread_index() % ROW_THREADS;
            f32x4 values = 4 * at < a.head_size ? load_at<f32x4>(query, at) : 0;

            store_at(shared.queries[row], at, convert<f16x4>(values));
        }
    }

    /* x is the pair of positions, and y the piece. */
    static DEVICE u32x2 place_in_step(uint32_t pass) {
        uint32_t i = pass * ATTENTION_TILE_THREADS + thread_index();

        return {i % (STEP_KEYS / 2), i / (STEP_KEYS / 2)};
    }

    /* What lies past `last` was never written, and may be NaN, so `last` stands in for it. */
    DEVICE stored_step fetch_step(uint32_t first, uint32_t last) const {
        stored_step step = {};

        UNROLL for (uint32_t i = 0; i < 2 * PASSES; i++) {
            u32x2 at = place_in_step(i / 2);
            uint32_t position = min(first + 2 * at.x + i % 2, last);

            if (8 * at.y < a.head_size) {
                step.keys[i / 2][i % 2] =
                    load_at<f16x8>(cache_row(a, a.key_cache, block_y(), position), at.y);
                step.values[i / 2][i % 2] =
                    load_at<f16x8>(cache_row(a, a.value_cache, block_y(), position), at.y);
            }
        }
        return step;
    }

    DEVICE void stage_step(const stored_step &step) {
        UNROLL for (uint32_t pass = 0; pass < PASSES; pass++) {
            u32x2 at = place_in_step(pass);
            uint32_t position = 2 * at.x;

            store_at(shared.keys[position], at.y, step.keys[pass][0]);
            store_at(shared.keys[position + 1], at.y, step.keys[pass][1]);
            UNROLL for (uint32_t i = 0; i < 8; i++) {
                store_at(shared.values[8 * at.y + i], at.x,
                         f16x2{step.values[pass][0][i], step.values[pass][1][i]});
            }
        }
    }

    /* Turns scores into weights, and fades what came before to match. */
    DEVICE void soften(tile_sum (&scores)[KEY_TILES], uint32_t first,
                       const uint32_t (&positions)[TILE_LANE_ROWS]) {
        float highest[TILE_LANE_ROWS], fades[TILE_LANE_ROWS];

        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            highest[r] = states[r].highest;
        }
        UNROLL for (uint32_t i = 0; i < KEY_TILES * 8; i++) {
            uint32_t k = i / 8, e = i % 8, r = tile_lane_row(e);
            bool visible = first + k * TILE + tile_column(e) <= positions[r];

            scores[k][e] = visible ? scores[k][e] * (a.scale * LOG2_E) : -__builtin_inff();
            highest[r] = max(highest[r], scores[k][e]);
        }
        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            highest[r] = tile_row_max(highest[r]);
            fades[r] = fast_exp2(states[r].highest - highest[r]);
            states[r] = {highest[r], states[r].total * fades[r]};
        }
        UNROLL for (uint32_t i = 0; i < KEY_TILES * 8; i++) {
            uint32_t k = i / 8, e = i % 8, r = tile_lane_row(e);

            scores[k][e] = fast_exp2(scores[k][e] - highest[r]);
            states[r].total += scores[k][e];
        }
        UNROLL for (uint32_t i = 0; i < SIZE / TILE * 8; i++) {
            outputs[i / 8][i % 8] *= fades[tile_lane_row(i % 8)];
        }
    }

    DEVICE void absorb_step(uint32_t first, const uint32_t (&positions)[TILE_LANE_ROWS]) {
        tile_sum scores[KEY_TILES] = {};

        UNROLL for (uint32_t c = 0; c < SIZE; c += TILE) {
            tile queries = tile_load_left(&shared.queries[wave_index() * TILE][c], STRIDE);

            UNROLL for (uint32_t k = 0; k < KEY_TILES; k++) {
                scores[k] = tile_multiply(scores[k], queries,
                                          tile_load_right(&shared.keys[k * TILE][c], STRIDE));
            }
        }
        soften(scores, first, positions);
        UNROLL for (uint32_t k = 0; k < KEY_TILES; k++) {
            tile weights = tile_from_sum(scores[k]);

            UNROLL for (uint32_t c = 0; c < SIZE / TILE; c++) {
                tile values =
                    tile_load_right(&shared.values[c * TILE][k * TILE], STEP_KEYS + TILE_PADDING);

                outputs[c] = tile_multiply(outputs[c], weights, values);
            }
        }
    }

    DEVICE void write_outputs() {
        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            float scale = fast_reciprocal(tile_row_sum(states[r].total));
            float *out = head_in(a.out, lane_query(r));

            UNROLL for (uint32_t i = 0; i < SIZE / TILE * 8; i++) {
                uint32_t c = i / 8, e = i % 8, column = c * TILE + tile_column(e);

                if (tile_lane_row(e) == r && column < a.head_size && lane_query(r) < n_queries)
                    out[column] = outputs[c][e] * scale;
            }
        }
    }

    DEVICE void run() {
        uint32_t last = position_of(first_query + ATTENTION_TILE_QUERIES - 1);
        uint32_t positions[TILE_LANE_ROWS];
        stored_step step = fetch_step(0, last);

        UNROLL for (uint32_t r = 0; r < TILE_LANE_ROWS; r++) {
            positions[r] = position_of(lane_query(r));
            states[r].highest = NO_SCORE;
        }
        stage_queries();
        NO_UNROLL for (uint32_t first = 0; first <= last; first += STEP_KEYS) {
            stage_step(step);
            step = fetch_step(first + STEP_KEYS, last);
            block_barrier(); /* the step is staged */
            absorb_step(first, positions);
            block_barrier(); /* the step is used up */
        }
        write_outputs();
    }
};

/* x runs over a KV head's queries, y over KV heads. */
template <uint32_t SIZE> DEVICE void attend_batch(const attention_arguments &a) {
    __shared__ typename batch_attention<SIZE>::shared_memory shared;

    batch_attention<SIZE>{a,
                          shared,
                          block_x() * ATTENTION_TILE_QUERIES,
                          a.n_tokens * a.group_size,
                          a.state->position,
                          {},
                          {}}
        .run();
}

KERNEL(ATTENTION_TILE_THREADS, 2) attend_batch_64(const attention_arguments a) {
    attend_batch<64>(a);
}

KERNEL(ATTENTION_TILE_THREADS, 2) attend_batch_128(const attention_arguments a) {
    attend_batch<128>(a);
}
