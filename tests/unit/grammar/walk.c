#include "tests/unit/grammar/walk.h"

#include <string.h>

#include "common/random.h"
#include "inference/grammar/matcher.h"

#define TEXT_MAX_BYTES 2000

/* Half of the bytes are tried among those that give JSON its structure, so that texts end. */
static int choose_byte(struct matcher *matcher, int32_t state, uint64_t *seed) {
    static const char common[] = "\"\"\"}}]],,\\.-0e";
    uint8_t allowed[256];
    size_t n_allowed = 0;

    uint8_t byte = (uint8_t)common[random_below(seed, sizeof(common) - 1)];
    if (random_below(seed, 2) && matcher_step(matcher, state, byte) != STATE_REJECTED)
        return byte;
    for (int c = 1; c < 256; c++)
        if (matcher_step(matcher, state, (uint8_t)c) != STATE_REJECTED)
            allowed[n_allowed++] = (uint8_t)c;
    return n_allowed > 0 ? allowed[random_below(seed, n_allowed)] : -1;
}

/* What ends free text in some family's reply. Random bytes would never spell these. */
static const char *choose_closer(uint64_t *seed) {
    static const char *const closers[] = {"<|\"|>", "\n</parameter>\n", ">\n", ":",
                                          "<|end|><|start|>assistant"};
    return closers[random_below(seed, ELEMENTSOF(closers))];
}

int grammar_walk(const struct grammar *grammar, uint64_t *seed, struct buffer *out) {
    _cleanup_(matcher_done) struct matcher matcher = {0};

    int32_t state = matcher_init(&matcher, grammar);
    while (state >= 0 && out->size < TEXT_MAX_BYTES) {
        int byte = choose_byte(&matcher, state, seed);

        if (matcher_may_end(&matcher, state) && (byte < 0 || random_below(seed, 4) == 0))
            return 0;
        if (byte < 0)
            return -EDEADLK;

        const char *closer = choose_closer(seed);
        int32_t closed = matcher_read(&matcher, state, closer, strlen(closer));
        if (closed != STATE_REJECTED && random_below(seed, 4) == 0) {
            buffer_puts(out, closer);
            state = closed;
            continue;
        }
        buffer_putc(out, (char)byte);
        state = matcher_step(&matcher, state, (uint8_t)byte);
    }
    return state < 0 ? state : -E2BIG;
}
