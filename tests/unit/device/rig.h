/* The device layer on the simulated HIP runtime, and what tests need to see behind it. */
#pragma once

#include "fixtures/hip/inspect.h"
#include "inference/device/device.h"
#include "inference/device/memory.h"
#include "inference/device/stream.h"
#include "tests/unit/test.h"

/* The simulated devices, by their ordinals. */
enum {
    APU,
    CARD
};

/* Shows the sentence of a call that failed. Needs a `struct error error`. */
#define assert_ok(call)                    \
    do {                                   \
        if ((call) < 0)                    \
            fail_msg("%s", error.message); \
        assert_true(true);                 \
    } while (0)

/* Sets $BERTH_SIMHIP, and clears the other variables that the device layer reads. */
void rig_configure(const char *settings);
/* Skips the test in a build with no code for the simulated devices, as rig_open() does. */
void rig_require_code(void);
struct device *rig_open(int ordinal, enum alloc_mode mode);
/* Frees it, and checks that nothing was misused or left behind. */
void rig_close(struct device *device, int ordinal);

struct simhip_census rig_census(int ordinal);
/* The calling thread's current device. */
int rig_current(void);
void rig_set_current(int ordinal);

/* RMS normalisation of a few rows, all in one buffer. */
#define NORM_ROWS 3
#define NORM_WIDTH 300

struct norm_data {
    float in[NORM_ROWS][NORM_WIDTH], weight[NORM_WIDTH], out[NORM_ROWS][NORM_WIDTH];
};

void norm_fill(struct norm_data *data, uint64_t seed);
void norm_launch(struct device *device, struct stream *stream, struct norm_data *on_device);
bool norm_is_right(const struct norm_data *data);
