/* The start of a batch: its tokens, spans and pages reach the device as kernels' arguments. */
#include "kernels/gpu/router-sums.h"

KERNEL(START_THREADS, 1) start_batch(const start_arguments a) {
    uint32_t row = a.first_row + thread_index();

    static_assert(START_THREADS == ROUTE_EXPERTS_MAX);
    clear_sums(&a.state->router_sums[0]);
    a.state->tokens[row] = a.tokens[thread_index()];
    NO_UNROLL for (uint32_t i = 0; i < a.n_spans; i++) {
        span_state span = a.spans[i];

        if (row == 0)
            a.state->spans[i] = span;
        if (row - span.first_row < span.n_tokens)
            a.state->rows[row] = {span.position + row - span.first_row, span.slot, span.position,
                                  span.position + span.n_tokens};
    }
}

KERNEL(STORE_THREADS, 1) store_words(const store_arguments a) {
    if (thread_index() < a.n_words)
        a.out[thread_index()] = a.words[thread_index()];
}
