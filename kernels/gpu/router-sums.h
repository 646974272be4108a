/* The matvec that writes a router's input can also work out the router's scores, which spares a
 * launch. Each block multiplies its own results by the router's matching columns, and adds the
 * products to a struct router_sums. The sums are integers, so the blocks' order does not matter. */
#pragma once

#include "kernels/gpu/portable.h"

/* What an integer counts. Before its norm a score may reach 2^31, and the input's length 2^21. */
constexpr float SCORE_UNIT = 0x1p-32F, SQUARE_UNIT = 0x1p-21F;

template <typename Sums> DEVICE auto *score_sum(Sums *sums, uint32_t expert) {
    return &sums->lines[expert / SCORE_LINE_EXPERTS].scores[expert % SCORE_LINE_EXPERTS];
}

DEVICE void add_units(int64_t *sum, float units) {
    float limited = __builtin_fminf(max(units, -0x1p62F), 0x1p62F);

    __scoped_atomic_fetch_add(in_global(sum), static_cast<int64_t>(limited), __ATOMIC_RELAXED,
                              __MEMORY_SCOPE_DEVICE);
}

/* A plain cast would take a dozen instructions on AMD, for precision that is not needed. */
DEVICE float units_of(int64_t sum) {
    return static_cast<float>(static_cast<int32_t>(sum >> 32)) * 0x1p32F +
           static_cast<float>(static_cast<uint32_t>(sum));
}

/* The factor that turns a score's sum into the score, without its bias. */
DEVICE float score_factor(const route_arguments &a) {
    float mean = units_of(a.sums->squares) * (SQUARE_UNIT * a.inverse_columns);

    return SCORE_UNIT * fast_rsqrt(mean + a.epsilon);
}

/* One thread's part in a block. Four neighbouring lanes take an expert from each *set* of them, and
 * its columns in pieces of four. */
struct router_share {
    static constexpr uint32_t SET_EXPERTS = MATVEC_THREADS / 4,
                              SETS = ROUTE_EXPERTS_MAX / SET_EXPERTS;

    const next_router router;
    uint32_t first_column, n_pieces;
    f32x4 weights[SETS]{}, norm{};

    DEVICE static uint32_t expert_of(uint32_t set) {
        return set * SET_EXPERTS + thread_index() / 4;
    }

    DEVICE static uint32_t first_piece() {
        return thread_index() % 4;
    }

    DEVICE void fetch(uint32_t piece = first_piece()) {
        uint32_t column = first_column + 4 * min(piece, n_pieces - 1);

        UNROLL for (uint32_t s = 0; s < SETS; s++) {
            uint32_t place = expert_of(s) * router.stride + column;

            if (expert_of(s) < router.n_experts)
                weights[s] =
                    bit_cast<f32x4>(load_passing<u32x4>(in_global(router.weights) + place));
        }
        norm = load<f32x4>(in_global(router.norm) + column);
    }

    /* A whole wave calls this, with a result or a zero in each lane. */
    DEVICE void add_squares(float result) const {
        float squares = lanes_sum(result * result);

        if (lane_index() == 0)
            add_units(&router.sums->squares, squares / SQUARE_UNIT);
    }

    /* The caller has started the first fetch. */
    DEVICE void add_scores(const f32x4 *results) {
        float sums[SETS] = {};

        NO_UNROLL for (uint32_t piece = first_piece(); piece < n_pieces; piece += 4) {
            if (piece != first_piece())
                fetch(piece);

            f32x4 input = results[piece] * norm;
            UNROLL for (uint32_t s = 0; s < SETS; s++) {
                sums[s] = add_products(sums[s], weights[s], input);
            }
        }
        UNROLL for (uint32_t s = 0; s < SETS; s++) {
            if (s * SET_EXPERTS >= router.n_experts)
                break;

            float sum = lanes_sum<4>(sums[s]);
            if (first_piece() == 0 && expert_of(s) < router.n_experts)
                add_units(score_sum(router.sums, expert_of(s)), sum / SCORE_UNIT);
        }
    }
};

/* Every thread of a block of ROUTE_EXPERTS_MAX calls this. */
DEVICE void clear_sums(router_sums *sums) {
    *score_sum(sums, thread_index()) = 0;
    if (thread_index() == 0)
        sums->squares = 0;
}
