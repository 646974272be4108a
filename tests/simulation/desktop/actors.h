/* What a person's desktop does to an APU. The sizes are assumed, for screens from 1080p to 4K. */
#pragma once

#include "common/random.h"
#include "tests/simulation/desktop/machine.h"

struct desktop {
    struct apu apu;
    uint64_t random;
    uint64_t screen_bytes;
    usec_t now_usec;
};

static inline uint64_t desktop_roll(struct desktop *desktop, uint64_t limit) {
    return random_below(&desktop->random, limit);
}

/* Boots a machine, and logs in: a console, a compositor and a browser. */
void desktop_init(struct desktop *desktop, uint64_t seed);

/* One thing that a busy desktop does: a window opens, closes, is resized or is evicted, a video
 * starts or stops, or a program's private memory changes. */
void desktop_act(struct desktop *desktop);
void desktop_toggle_video(struct desktop *desktop);
/* A program that shares no buffer takes or frees memory. */
void desktop_compute(struct desktop *desktop);
/* Moves the console's framebuffer to the other pool. */
void desktop_move_console(struct desktop *desktop);

/* Frees the buffers with this purpose that all of `holders` hold. They return within `late_usec`.
 */
void desktop_free(struct desktop *desktop, enum purpose purpose, unsigned holders,
                  usec_t late_usec);
