#include "inference/selftest/selftest.h"

#include "common/text.h"
#include "inference/gguf/gguf.h"
#include "inference/gpu/launcher.h"
#include "inference/selftest/checks.h"

#define TYPE_CONSTANT(name, ...) TENSOR_##name,
static const enum tensor_type weight_types[] = {WEIGHT_TYPES(TYPE_CONSTANT)};

struct selftest {
    struct device *device;
    const struct selftest_options *options;
    struct check check; /* the one being run */
    struct error *first_failure;
    unsigned n_passed, n_failed;
    uint64_t launched; /* the kernel_bit() of each kernel that a check has launched */
};

/* Returns whether the check is to be run. */
static bool begin(struct selftest *test, const char *name, bool quick) {
    const struct selftest_options *options = test->options;

    test->check = (struct check){0};
    TEXT_COPY(test->check.name, name);
    return (quick || !options->quick) && strstr(name, options->only ?: "") &&
           !device_has_faulted(test->device);
}

static void end(struct selftest *test, int r) {
    struct check *check = &test->check;

    if (r >= 0 && check->deviation > check->tolerance)
        r = error_set(&check->detail, EIO, "it is off from the CPU by %.2g, and %.2g is allowed",
                      check->deviation, check->tolerance);
    if (r < 0) {
        check->verdict = VERDICT_FAILED;
        if (test->n_failed++ == 0)
            error_format(test->first_failure, r, "the GPU failed the check \"%s\": %s", check->name,
                         check->detail.message);
    }
    test->n_passed += check->verdict == VERDICT_PASSED;
    if (test->options->on_check)
        test->options->on_check(check, test->options->userdata);
}

static void run_kernel_case(struct selftest *test, struct kernel_case spec) {
    for (size_t i = 0; i < (spec.each_type ? ELEMENTSOF(weight_types) : 1); i++) {
        char name[sizeof(test->check.name)];

        if (spec.each_type)
            spec.types[0] = weight_types[i];
        (void)snprintf(name, sizeof(name), "kernels/%s%s%s", spec.name, spec.each_type ? "/" : "",
                       spec.each_type ? tensor_type_name(spec.types[0]) : "");
        if (begin(test, name, spec.quick))
            end(test, check_kernel(test->device, &spec, &test->launched, &test->check));
    }
}

/* A case names an operation, and the launch code chooses its kernels. So a change there could leave
 * a kernel unchecked, which this check would report. */
static int check_coverage(uint64_t launched, struct check *check) {
    for (enum kernel kernel = 0; kernel < N_KERNELS; kernel++)
        if (!(launched & kernel_bit(kernel)))
            return error_set(&check->detail, EIO, "no check ran %s", kernel_name(kernel));
    return 0;
}

int selftest_run(struct device *device, const struct selftest_options *options,
                 struct error *error) {
    struct selftest test = {.device = device, .options = options, .first_failure = error};

    if (begin(&test, "no-copy", true))
        end(&test, check_no_copy(device, &test.check));
    for (const struct kernel_case *spec = kernel_cases; spec->name; spec++)
        run_kernel_case(&test, *spec);
    if (begin(&test, "kernels/top", false))
        end(&test, check_top(device, &test.launched, &test.check));
    if (begin(&test, "kernels/read", false))
        end(&test, check_read(device, &test.launched, &test.check));
    if (!options->only && begin(&test, "kernels/all were run", false))
        end(&test, check_coverage(test.launched, &test.check));
    if (begin(&test, "greedy", false))
        end(&test, check_greedy(device, &test.check));
    if (options->model && begin(&test, "model", true))
        end(&test, check_model(device, options->model, &test.check));

    if (test.n_failed > 0)
        return -EIO;
    return test.n_passed > 0 ? 0 : error_set(error, ENOENT, "no check was run");
}
