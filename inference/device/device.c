#include "inference/device/device.h"

#include <ctype.h>
#include <stdarg.h>

#include "common/library.h"
#include "common/text.h"
#include "inference/device/call.h"
#include "inference/device/code.h"
#include "inference/device/cuda.h"
#include "inference/device/environment.h"
#include "inference/device/hip.h"

static void _printf_(1, 2) trace(const char *format, ...) {
    const char *setting = getenv("BERTH_TRACE_ARCH");
    char line[1024];
    va_list arguments;

    if (isempty(setting) || streq(setting, "0"))
        return;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    log_info("arch: %s", line);
}

/* Lists the variables that can hide a GPU from the runtime, or change its target. */
static const char *list_variables(struct buffer *out) {
    environment_list_overrides(out);
    environment_list_filters(out);
    return buffer_string(out);
}

static void trace_environment(void) {
    _cleanup_buffer_ struct buffer variables = {0};

    trace("BERTH_DEVICE=%s%s", getenv("BERTH_DEVICE") ?: "", list_variables(&variables));
    trace("compiled for HIP: [%s], for CUDA: [%s]", code_targets(DEVICE_HIP),
          code_targets(DEVICE_CUDA));
}

/* HIP and CUDA write a PCI address in different letter case, and pad its domain differently. */
static bool address_equal(const char *a, const char *b) {
    return strcasecmp(a + strspn(a, "0"), b + strspn(b, "0")) == 0;
}

static int count_gpus(struct device *device, struct error *error) {
    _cleanup_buffer_ struct buffer variables = {0};
    int count = 0, result;

    result = device->calls.init(0) ?: device->calls.device_count(&count);
    if (result == RESULT_SUCCESS && count > 0)
        return count;

    if (result == RESULT_SUCCESS || result == RESULT_NO_DEVICE || result == RESULT_INVALID_DEVICE)
        error_format(error, ENODEV, "it sees no GPU");
    else
        (void)device_check(device, result, "start it", error);
    /* A runtime drops GPUs silently over a value that it does not accept, so name the suspects. */
    if (!isempty(list_variables(&variables)))
        error_format(error, ENODEV, "%s with%s", error->message, buffer_string(&variables));
    return -ENODEV;
}

static int describe_gpu(struct device *device, int ordinal, struct error *error) {
    const struct runtime_calls *calls = &device->calls;
    struct device_info *info = &device->info;
    size_t memory_bytes = 0;
    int result;

    *info = (struct device_info){.kind = device->runtime->kind, .vendor = device->runtime->vendor};
    result = calls->device_get(&device->id, ordinal)
                 ?: calls->device_address(info->address, sizeof(info->address) - 1, device->id)
                 ?: calls->device_name(info->name, sizeof(info->name) - 1, device->id)
                 ?: calls->device_memory(&memory_bytes, device->id)
                 ?: calls->version(&info->runtime_version)
                 ?: device->runtime->describe(calls, device->id, info);
    if (result != RESULT_SUCCESS)
        return device_check(device, result, "query the GPU", error);

    info->memory_bytes = memory_bytes;
    for (char *c = info->address; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    /* ROCm has no name for a chip that is newer than its libdrm. */
    if (isempty(info->name))
        TEXT_COPY(info->name, "GPU");

    trace("%s device %d: %s, %s, at %s, integrated=%d managed_memory=%d "
          "concurrent_managed_access=%d pageable_memory_access=%d",
          device->runtime->label, ordinal, info->name, info->target, info->address,
          info->attributes.integrated, info->attributes.managed_memory,
          info->attributes.concurrent_managed_access, info->attributes.pageable_memory_access);
    return 0;
}

/* Fills in the device from the GPU at `address`. With no address, takes the first GPU that the
 * build has code for, because a desktop's small integrated GPU often comes before its card. */
static int find_gpu(struct device *device, const char *address, struct error *error) {
    _cleanup_buffer_ struct buffer seen = {0};
    int count = count_gpus(device, error);

    if (count < 0)
        return count;

    for (int ordinal = 0; ordinal < count; ordinal++) {
        int r = describe_gpu(device, ordinal, error);
        if (r < 0)
            return r;
        if (address ? address_equal(device->info.address, address) : code_fits(&device->info))
            return 0;
        buffer_printf(&seen, " %s", device->info.address);
    }

    if (!address)
        return describe_gpu(device, 0, error);
    return error_set(error, ENXIO, "wrong_gpu: the lease is for %s, and %s sees only%s", address,
                     device->runtime->label, buffer_string(&seen));
}

static int start_gpu(struct device *device, const struct device_options *options,
                     struct error *error) {
    int r;

    r = device->runtime->load(options->hip_library, &device->calls, &device->library, error);
    if (r < 0)
        return r == -ENOMEM || r == -ENODEV ? r : -ELIBACC;

    r = find_gpu(device, isempty(options->address) ? NULL : options->address, error);
    if (r < 0)
        return r;
    if (!code_fits(&device->info))
        return code_missing(&device->info, error);

    device->info.alloc = options->alloc;
    r = memory_limit_resolve(&device->info, &device->limit, error);
    if (r >= 0 && device->info.kind == DEVICE_HIP)
        r = environment_check_temporary_folder(error);
    if (r < 0 || options->describe_only)
        return r;

    r = device_check(device, device->runtime->attach(&device->calls, device->id, &device->current),
                     "open the GPU", error);
    if (r < 0)
        return r;
    device->attached = true;
    return code_load(device, error);
}

/* Whether the failure means that this host has no such runtime, or no GPU for it. */
static bool is_absence(int r) {
    return r == -ELIBACC || r == -ENODEV;
}

static int device_new(const struct runtime *runtime, const struct device_options *options,
                      struct device **ret, struct error *error) {
    _cleanup_(device_freep) struct device *device = calloc(1, sizeof(*device));
    int r;

    if (!device)
        return error_oom(error);
    device->runtime = runtime;
    device->on_managed = options->on_managed;
    device->userdata = options->userdata;

    r = watchdog_new(options->on_hang, options->userdata, &device->watchdog, error);
    if (r < 0)
        return r;

    watchdog_enter(device->watchdog);
    r = start_gpu(device, options, error);
    watchdog_leave(device->watchdog);
    if (is_absence(r))
        error_format(error, r, "%s is not usable: %s", runtime->label, error->message);
    if (r < 0) {
        trace("%s", error->message);
        return r;
    }

    trace("using %s at %s", device->info.target, device->info.address);
    *ret = TAKE_PTR(device);
    return 1;
}

static int open_any(const struct device_options *options, struct device **ret,
                    struct error *error) {
    static const struct runtime *const runtimes[] = {&runtime_hip, &runtime_cuda};
    _cleanup_buffer_ struct buffer reasons = {0};

    for (size_t i = 0; i < ELEMENTSOF(runtimes); i++) {
        const struct runtime *runtime = runtimes[i];

        if (!isempty(options->vendor) && !streq(options->vendor, runtime->vendor))
            continue;
        if (isempty(code_targets(runtime->kind))) {
            buffer_printf(&reasons, ". This build has no %s code", runtime->label);
            continue;
        }

        int r = device_new(runtime, options, ret, error);
        if (!is_absence(r))
            return r;
        buffer_printf(&reasons, ". %s", error->message);
    }

    error_format(error, ENODEV, "using the CPU%s", buffer_string(&reasons));
    return 0;
}

int device_kind_resolve(enum device_kind kind, struct error *error) {
    const char *setting = getenv("BERTH_DEVICE");
    int r;

    if (kind != DEVICE_AUTO || isempty(setting))
        return (int)kind;
    r = device_kind_from_string(setting);
    if (r < 0)
        return error_set(error, r, "BERTH_DEVICE=%s is not auto, hip, cuda or cpu", setting);
    return r;
}

int device_open(const struct device_options *options, struct device **ret, struct error *error) {
    struct error ignored;
    int kind;

    error = error ?: &ignored;
    error->message[0] = '\0';
    *ret = NULL;

    kind = device_kind_resolve(options->kind, error);
    if (kind < 0)
        return kind;
    trace_environment();

    if (kind == DEVICE_CPU)
        return 0;
    if (kind == DEVICE_AUTO)
        return open_any(options, ret, error);
    return device_new(kind == DEVICE_HIP ? &runtime_hip : &runtime_cuda, options, ret, error);
}

void device_free(struct device *device) {
    if (!device)
        return;

    code_unload(device);
    if (device->attached && device->runtime->detach)
        device->runtime->detach(&device->calls, device->id);
    library_close(device->library);
    watchdog_free(device->watchdog);
    free(device);
}
