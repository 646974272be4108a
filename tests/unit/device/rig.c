#include "tests/unit/device/rig.h"

#include <dlfcn.h>
#include <math.h>

#include "common/random.h"
#include "common/text.h"
#include "kernels/embedded.h"
#include "kernels/gpu/arguments.h"

#define NORM_EPSILON 1e-5F

static char *library_path(void) {
    return text_format("%s/fixtures/hip/libamdhip64.so", getenv("BERTH_BUILD") ?: "build");
}

static void *symbol(const char *name) {
    _cleanup_free_ char *path = library_path();
    void *library = dlopen(path, RTLD_NOW | RTLD_NODELETE), *address;

    if (!library)
        abort();
    address = dlsym(library, name);
    (void)dlclose(library);
    return address;
}

void rig_configure(const char *settings) {
    static const char *const names[] = {
        "BERTH_ALLOC_CAP",     "BERTH_DEVICE",         "BERTH_GPU_TIMEOUT",
        "BERTH_MEMORY_LIMIT",  "BERTH_SIMHOST",        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION",
    };
    _cleanup_free_ char *path = library_path();

    for (size_t i = 0; i < ELEMENTSOF(names); i++)
        unsetenv(names[i]);
    setenv("BERTH_HIP_LIBRARY", path, 1);
    setenv("BERTH_SIMHIP", settings, 1);
    assert_int_equal(device_prepare_environment(NULL), 0);
}

void rig_require_code(void) {
    if (!strstr(embedded_amd_targets, "gfx1151") || !strstr(embedded_amd_targets, "gfx1201"))
        skip();
}

struct device *rig_open(int ordinal, enum alloc_mode mode) {
    const struct device_options options = {
        .kind = DEVICE_HIP,
        .alloc = mode,
        .address = ordinal == APU ? "0000:c2:00.0" : "0000:03:00.0",
    };
    struct device *device = NULL;
    struct error error;

    rig_require_code();
    assert_ok(device_open(&options, &device, &error));
    return device;
}

void rig_close(struct device *device, int ordinal) {
    struct simhip_census census;

    device_free(device);
    census = rig_census(ordinal);
    assert_int_equal(rig_census(APU).n_violations + rig_census(CARD).n_violations, 0);
    assert_int_equal(census.n_objects, 0);
    assert_int_equal(census.device_bytes + census.managed_bytes + census.pinned_bytes, 0);
}

struct simhip_census rig_census(int ordinal) {
    struct simhip_census census;

    ((__typeof__(&simhip_census))symbol("simhip_census"))(ordinal, &census);
    return census;
}

int rig_current(void) {
    int ordinal = -1;

    (void)((int (*)(int *))symbol("hipGetDevice"))(&ordinal);
    return ordinal;
}

void rig_set_current(int ordinal) {
    if (((int (*)(int))symbol("hipSetDevice"))(ordinal) != 0)
        abort();
}

void norm_fill(struct norm_data *data, uint64_t seed) {
    for (size_t i = 0; i < NORM_WIDTH; i++) {
        data->weight[i] = random_unit(&seed) + 0.5F;
        for (size_t row = 0; row < NORM_ROWS; row++) {
            data->in[row][i] = random_unit(&seed) - 0.5F;
            data->out[row][i] = NAN;
        }
    }
}

void norm_launch(struct device *device, struct stream *stream, struct norm_data *on_device) {
    const struct norm_arguments arguments = {
        .in = on_device->in[0],
        .weight = on_device->weight,
        .out = on_device->out[0],
        .width = NORM_WIDTH,
        .epsilon = NORM_EPSILON,
    };
    struct device_kernel kernel;

    /* Without it the output stays NaN, and the caller's check fails. */
    if (device_kernel_find(device, "rms_norm", &kernel, NULL) >= 0)
        stream_launch(stream, &kernel, (struct launch_shape){NORM_ROWS, .n_threads = NORM_THREADS},
                      &arguments);
}

bool norm_is_right(const struct norm_data *data) {
    for (size_t row = 0; row < NORM_ROWS; row++) {
        double squares = 0;

        for (size_t i = 0; i < NORM_WIDTH; i++)
            squares += (double)data->in[row][i] * data->in[row][i];
        for (size_t i = 0; i < NORM_WIDTH; i++) {
            double wanted =
                data->in[row][i] * data->weight[i] / sqrt(squares / NORM_WIDTH + NORM_EPSILON);
            if (!(fabs(data->out[row][i] - wanted) < 1e-5))
                return false;
        }
    }
    return true;
}
