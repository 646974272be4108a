/* An APU as a list of buffers, and the readings that each kernel version would give of it. */
#pragma once

#include "probe/reading.h"

#define BUFFERS_MAX 256
#define N_APPLICATIONS 8

enum kernel {
    KERNEL_6_1,  /* no shared figure: every holder counts a whole buffer */
    KERNEL_6_12, /* shared bytes are filed by where the buffer is */
    KERNEL_6_14, /* and later: they are filed by where it prefers to be */
    N_KERNELS,
};

enum program {
    PROGRAM_JOB,
    PROGRAM_COMPOSITOR,
    PROGRAM_BROWSER,
    PROGRAM_DECODER,
    PROGRAM_APPLICATION, /* the first of several */
    N_PROGRAMS = PROGRAM_APPLICATION + N_APPLICATIONS,
};

#define HOLDER(program) (1U << (program))

enum purpose {
    PURPOSE_NONE, /* a free slot */
    PURPOSE_FIXED,
    PURPOSE_CONSOLE,
    PURPOSE_PRIVATE,
    PURPOSE_WINDOW,
    PURPOSE_VIDEO,
    PURPOSE_CACHE,
    PURPOSE_JOB,
    PURPOSE_LEAK,
    PURPOSE_FREED, /* the driver still counts it */
};

struct gpu_buffer {
    enum purpose purpose;
    uint64_t bytes;
    unsigned holders; /* none for the kernel's own */
    bool exported;    /* it counts as shared, even with one holder */
    enum pool preferred, pool;
    usec_t back_usec; /* when a freed one leaves the counter */
};

struct apu {
    enum kernel kernel;
    bool hides_compositor;
    uint64_t carve_out_bytes;
    struct gpu_buffer buffers[BUFFERS_MAX];
    size_t n_buffers; /* no slot from here on is in use */
};

uint64_t apu_used_bytes(const struct apu *apu, enum pool pool);
/* A buffer that prefers VRAM goes to GTT when the carve-out is full. NULL if there is no slot. */
struct gpu_buffer *apu_allocate(struct apu *apu, enum purpose purpose, uint64_t bytes,
                                unsigned holders, enum pool preferred);
void apu_free(struct gpu_buffer *buffer, usec_t back_usec);
/* Drops the freed buffers whose time has come. */
void apu_advance(struct apu *apu, usec_t now_usec);

/* Each program that holds a buffer is one client, whose id and PID are its number plus one. */
void apu_read(const struct apu *apu, struct reading *ret);
