/* Choosing a token's experts from its router's scores. A wave does that alone, in its registers. */
#pragma once

#include "kernels/gpu/rank.h"
#include "kernels/gpu/router-sums.h"

static_assert((ROUTE_EXPERTS_MAX & (ROUTE_EXPERTS_MAX - 1)) == 0);

/* A score and its expert in one word, which orders by score and then by the lower expert. Scores
 * that agree in their first 15 bits may count as equal: rounding moves them further than that. */
DEVICE uint32_t expert_key(float score, uint32_t expert) {
    return (ordered_bits(score) | (ROUTE_EXPERTS_MAX - 1)) ^ expert;
}

DEVICE uint32_t expert_of_key(uint32_t key) {
    return ~key % ROUTE_EXPERTS_MAX;
}

template <uint32_t N>
DEVICE vector<float, N> load_scores(const route_arguments &a, uint32_t token,
                                    vector<uint32_t, N> experts) {
    vector<float, N> scores, bias = 0;
    int64_t sums[N];

    if (a.scores) {
        UNROLL for (uint32_t i = 0; i < N; i++) {
            scores[i] = a.scores[token * a.n_experts + experts[i]];
        }
        return scores;
    }
    UNROLL for (uint32_t i = 0; i < N; i++) {
        sums[i] = *score_sum(a.sums, experts[i]);
        bias[i] = a.bias ? a.bias[experts[i]] : 0;
    }
    float factor = score_factor(a);
    UNROLL for (uint32_t i = 0; i < N; i++) {
        scores[i] = units_of(sums[i]) * factor + bias[i];
    }
    return scores;
}

/* Each lane gets the expert of the rank that it passes, which is at most `last_rank`. The best
 * expert has rank 0. A lane holds KEYS of them. */
template <uint32_t KEYS = 4>
DEVICE uint32_t expert_of_rank(const route_arguments &a, uint32_t token, uint32_t rank,
                               uint32_t last_rank) {
    if constexpr (KEYS * WAVE_SIZE < ROUTE_EXPERTS_MAX)
        if (a.n_experts > KEYS * WAVE_SIZE)
            return expert_of_rank<2 * KEYS>(a, token, rank, last_rank);

    vector<uint32_t, KEYS> experts;
    UNROLL for (uint32_t i = 0; i < KEYS; i++) {
        experts[i] = min(lane_index() * KEYS + i, a.n_experts - 1);
    }
    vector<float, KEYS> scores = load_scores<KEYS>(a, token, experts);
    uint32_t keys[KEYS], found = 0, own = 0;

    UNROLL for (uint32_t i = 0; i < KEYS; i++) {
        keys[i] = expert_key(scores[i], experts[i]);
    }
    NO_UNROLL for (uint32_t r = 0; r <= last_rank; r++) {
        uint32_t highest = 0;

        /* The keys below the last one found wrap around, and so come out above all the others. */
        UNROLL for (uint32_t key : keys) {
            highest = max(highest, key - found);
        }
        found += wave_max(highest);
        own = rank == last_rank || r == rank ? found : own;
    }
    return expert_of_key(own);
}

/* Stores a token's experts and their weights. */
DEVICE void store_route(const route_arguments &a, uint32_t token) {
    uint32_t lane = lane_index(), last = a.n_used - 1;
    uint32_t expert = expert_of_rank(a, token, min(lane, last), last);
    float score = max(load_scores<1>(a, token, expert).x, -__builtin_inff());
    float scale = a.scales ? a.scales[expert] : 1;
    float weight = fast_exp2((score - lanes_max(score)) * LOG2_E);

    weight *= fast_reciprocal(lanes_sum(lane <= last ? weight : 0)) * scale;
    if (lane <= last) {
        a.experts[token * a.n_used + lane] = static_cast<int32_t>(expert);
        a.weights[token * a.n_used + lane] = weight;
    }
}
