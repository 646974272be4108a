#include "tests/simulation/desktop/actors.h"

#define SWAP_CHAIN 3
#define DESKTOP_LATE_USEC (50 * USEC_PER_MSEC)
/* The last application has no window. */
#define PROGRAM_COMPUTE (N_PROGRAMS - 1)

static uint64_t any_bytes(struct desktop *desktop, uint64_t least_bytes, uint64_t most_bytes) {
    return ROUND_UP(least_bytes + desktop_roll(desktop, most_bytes - least_bytes), 4 * KIB);
}

static size_t count_buffers(const struct desktop *desktop, enum purpose purpose, unsigned holders) {
    size_t count = 0;

    for (size_t i = 0; i < desktop->apu.n_buffers; i++)
        count += desktop->apu.buffers[i].purpose == purpose &&
                 (desktop->apu.buffers[i].holders & holders) == holders;
    return count;
}

void desktop_free(struct desktop *desktop, enum purpose purpose, unsigned holders,
                  usec_t late_usec) {
    for (size_t i = 0; i < desktop->apu.n_buffers; i++) {
        struct gpu_buffer *buffer = &desktop->apu.buffers[i];

        if (buffer->purpose == purpose && (buffer->holders & holders) == holders)
            apu_free(buffer, desktop->now_usec + desktop_roll(desktop, late_usec + 1));
    }
}

static void resize_window(struct desktop *desktop, enum program program) {
    uint64_t bytes = any_bytes(desktop, desktop->screen_bytes / 8, desktop->screen_bytes);

    desktop_free(desktop, PURPOSE_WINDOW, HOLDER(program), DESKTOP_LATE_USEC);
    for (int i = 0; i < SWAP_CHAIN; i++)
        (void)apu_allocate(&desktop->apu, PURPOSE_WINDOW, bytes,
                           HOLDER(program) | HOLDER(PROGRAM_COMPOSITOR), POOL_VRAM);
}

static void change_private(struct desktop *desktop, enum program program, uint64_t most_bytes) {
    if (count_buffers(desktop, PURPOSE_PRIVATE, HOLDER(program)) > desktop_roll(desktop, 4))
        desktop_free(desktop, PURPOSE_PRIVATE, HOLDER(program), DESKTOP_LATE_USEC);
    (void)apu_allocate(&desktop->apu, PURPOSE_PRIVATE, any_bytes(desktop, MIB, most_bytes),
                       HOLDER(program), desktop_roll(desktop, 4) ? POOL_VRAM : POOL_GTT);
}

static void use_application(struct desktop *desktop) {
    enum program program = PROGRAM_APPLICATION + desktop_roll(desktop, N_APPLICATIONS - 1);

    if (count_buffers(desktop, PURPOSE_WINDOW, HOLDER(program)) == 0 || desktop_roll(desktop, 2)) {
        resize_window(desktop, program);
        change_private(desktop, program, 48 * MIB);
        return;
    }
    desktop_free(desktop, PURPOSE_WINDOW, HOLDER(program), DESKTOP_LATE_USEC);
    desktop_free(desktop, PURPOSE_PRIVATE, HOLDER(program), DESKTOP_LATE_USEC);
}

/* The decoder shares its frames with the browser, and the compositor sees only the last few. */
void desktop_toggle_video(struct desktop *desktop) {
    uint64_t bytes = desktop_roll(desktop, 3) ? 3 * MIB : 12 * MIB;

    if (count_buffers(desktop, PURPOSE_VIDEO, 0) > 0) {
        desktop_free(desktop, PURPOSE_VIDEO, 0, DESKTOP_LATE_USEC);
        return;
    }
    for (uint64_t i = 8 + desktop_roll(desktop, 10); i > 0; i--)
        (void)apu_allocate(&desktop->apu, PURPOSE_VIDEO, bytes,
                           HOLDER(PROGRAM_DECODER) | HOLDER(PROGRAM_BROWSER) |
                               (i <= 2 ? HOLDER(PROGRAM_COMPOSITOR) : 0),
                           POOL_VRAM);
}

/* Something needs VRAM: mostly a little, and now and then all of it. */
static void evict_buffers(struct desktop *desktop) {
    uint64_t one_in = desktop_roll(desktop, 4) ? desktop->apu.n_buffers : 1;

    for (size_t i = 0; i < desktop->apu.n_buffers; i++) {
        struct gpu_buffer *buffer = &desktop->apu.buffers[i];

        if (buffer->holders != 0 && buffer->purpose != PURPOSE_FIXED &&
            desktop_roll(desktop, one_in) == 0)
            buffer->pool = POOL_GTT;
    }
}

void desktop_move_console(struct desktop *desktop) {
    for (size_t i = 0; i < desktop->apu.n_buffers; i++)
        if (desktop->apu.buffers[i].purpose == PURPOSE_CONSOLE)
            desktop->apu.buffers[i].pool = !desktop->apu.buffers[i].pool;
}

void desktop_compute(struct desktop *desktop) {
    change_private(desktop, PROGRAM_COMPUTE, 512 * MIB);
}

void desktop_act(struct desktop *desktop) {
    uint64_t pick = desktop_roll(desktop, 20);

    if (pick < 6)
        use_application(desktop);
    else if (pick < 8)
        resize_window(desktop, PROGRAM_BROWSER);
    else if (pick < 10)
        desktop_toggle_video(desktop);
    else if (pick < 14)
        change_private(desktop, PROGRAM_BROWSER, 128 * MIB);
    else if (pick < 16)
        change_private(desktop, PROGRAM_COMPOSITOR, desktop->screen_bytes);
    else if (pick < 19)
        evict_buffers(desktop);
    else
        desktop_compute(desktop);
}

void desktop_init(struct desktop *desktop, uint64_t seed) {
    static const uint64_t carve_outs[] = {512 * MIB, 512 * MIB, 2 * GIB, 16 * GIB};
    static const uint64_t screen_pixels[] = {1920UL * 1080, 2560UL * 1440, 3840UL * 2160};
    struct apu *apu = &desktop->apu;

    *desktop = (struct desktop){.random = seed, .now_usec = USEC_PER_HOUR};

    apu->carve_out_bytes = carve_outs[desktop_roll(desktop, ELEMENTSOF(carve_outs))];
    desktop->screen_bytes = 4 * screen_pixels[desktop_roll(desktop, ELEMENTSOF(screen_pixels))];

    (void)apu_allocate(apu, PURPOSE_FIXED, 148 * MIB, 0, POOL_VRAM);
    (void)apu_allocate(apu, PURPOSE_FIXED, 18 * MIB, 0, POOL_GTT);
    (void)apu_allocate(apu, PURPOSE_CONSOLE, desktop->screen_bytes, 0, POOL_VRAM);
    for (int i = 0; i < 2; i++)
        apu_allocate(apu, PURPOSE_FIXED, desktop->screen_bytes, HOLDER(PROGRAM_COMPOSITOR),
                     POOL_VRAM)
            ->exported = true;
    resize_window(desktop, PROGRAM_BROWSER);
    for (int i = 0; i < 30; i++)
        desktop_act(desktop);
}
