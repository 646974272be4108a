/* Checks that the host and a kernel see each other's writes to unified memory, with no copy. */
#include <math.h>

#include "inference/device/memory.h"
#include "inference/device/stream.h"
#include "inference/selftest/checks.h"
#include "kernels/gpu/arguments.h"

#define WIDTH 1000
#define EPSILON 1e-5F
/* A stale cache shows only once the host has rewritten what a kernel has already read. */
#define ROUNDS 3

struct operands {
    float in[WIDTH], weight[WIDTH], out[WIDTH];
};

static int run_round(struct stream *stream, const struct device_kernel *kernel,
                     struct operands *shared, int round, struct check *check) {
    struct norm_arguments arguments = {shared->in, shared->weight, shared->out, WIDTH, EPSILON};
    float expected[WIDTH], squares = 0;
    int r;

    for (int i = 0; i < WIDTH; i++) {
        shared->in[i] = sinf((float)(i + round));
        shared->weight[i] = cosf((float)(i * round));
        shared->out[i] = NAN;
        squares += shared->in[i] * shared->in[i];
    }
    for (int i = 0; i < WIDTH; i++)
        expected[i] = shared->in[i] * shared->weight[i] / sqrtf(squares / WIDTH + EPSILON);

    stream_launch(stream, kernel, (struct launch_shape){.x = 1, .n_threads = NORM_THREADS},
                  &arguments);
    r = stream_wait(stream, &check->detail);
    if (r >= 0)
        check_compare(check, shared->out, expected, WIDTH);
    return r;
}

int check_no_copy(struct device *device, struct check *check) {
    _cleanup_(device_buffer_done) struct device_buffer buffer = {0};
    _cleanup_(stream_freep) struct stream *stream = NULL;
    struct device_kernel kernel;
    int r;

    r = device_buffer_alloc(device, MEMORY_SHARED, sizeof(struct operands), &buffer,
                            &check->detail);
    if (r < 0)
        return r;
    if (!buffer.unified) {
        check->verdict = VERDICT_SKIPPED;
        error_format(&check->detail, 0, "no memory is unified with this device and --alloc");
        return 0;
    }

    check->tolerance = 1e-5;
    r = stream_new(device, &stream, &check->detail);
    if (r >= 0)
        r = device_kernel_find(device, "rms_norm", &kernel, &check->detail);
    for (int round = 0; r >= 0 && round < ROUNDS; round++)
        r = run_round(stream, &kernel, buffer.data, round, check);
    return r;
}
