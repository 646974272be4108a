#include "inference/device/code.h"

#include "common/array.h"
#include "common/text.h"
#include "inference/device/environment.h"
#include "inference/device/hip.h"
#include "kernels/embedded.h"

const char *code_targets(enum device_kind kind) {
    return kind == DEVICE_HIP ? embedded_amd_targets : embedded_nvidia_targets;
}

static bool has_images(const char *target) {
    for (const struct embedded_image *image = embedded_images; image->target; image++)
        if (streq(image->target, target))
            return true;
    return false;
}

/* The target whose images the device runs, or NULL. */
static const char *choose_target(const struct device_info *info) {
    const char *capability = startswith(info->target, "sm_");

    if (has_images(info->target))
        return info->target;
    if (capability && strtol(capability, NULL, 10) >= EMBEDDED_PTX_CAPABILITY &&
        has_images(EMBEDDED_PTX_TARGET))
        return EMBEDDED_PTX_TARGET;
    return NULL;
}

bool code_fits(const struct device_info *info) {
    return choose_target(info) != NULL;
}

int code_missing(const struct device_info *info, struct error *error) {
    _cleanup_buffer_ struct buffer overrides = {0};
    const char *targets = code_targets(info->kind);
    char remedy[192] = "";

    environment_list_overrides(&overrides);
    if (info->kind == DEVICE_HIP && overrides.size > 0)
        (void)snprintf(remedy, sizeof(remedy), "change or unset%s, or ", buffer_string(&overrides));
    else if (startswith(info->target, "gfx11") || startswith(info->target, "gfx12"))
        (void)snprintf(remedy, sizeof(remedy), "rebuild with AMDGPU_TARGETS=%s, or ", info->target);

    return error_set(error, ENOEXEC,
                     "no_gpu_code: %s is %s, and this build has code for %s; %suse --device cpu "
                     "(BERTH_DEVICE=cpu)",
                     info->name, info->target, isempty(targets) ? "none" : targets, remedy);
}

/* HIP says "no binary" whenever loading fails, as when it cannot get memory or a queue. The code is
 * known to fit, so that name would mislead. One allocation shows whether memory is the cause. */
static int explain_no_binary(struct device *device, struct error *error) {
    void *data = NULL;
    int result = DEVICE_CALL(device, alloc, &data, HIP_OWN_POOL_BYTES);

    if (result == RESULT_OUT_OF_MEMORY)
        return error_set(error, ENOMEM, "cannot load the GPU code: the GPU's memory is full");
    if (result == RESULT_SUCCESS)
        (void)DEVICE_CALL(device, free, data);
    return error_set(error, EIO,
                     "cannot load the GPU code, though it is built for %s: HIP may have failed to "
                     "get a queue or memory from the driver (%d); AMD_LOG_LEVEL=1 shows why",
                     device->info.target, RESULT_NO_BINARY);
}

int code_load(struct device *device, struct error *error) {
    const char *target = choose_target(&device->info);

    for (const struct embedded_image *image = embedded_images; image->target; image++) {
        void *module = NULL;
        int result;

        if (!streq(image->target, target))
            continue;
        if (ARRAY_GROW(device->modules, device->n_modules) < 0)
            return error_oom(error);

        result = DEVICE_CALL(device, module_load, &module, image->data);
        if (result == RESULT_NO_BINARY && device->info.kind == DEVICE_HIP)
            return explain_no_binary(device, error);
        if (result != RESULT_SUCCESS)
            return device_check(device, result, "load the GPU code", error);
        device->modules[device->n_modules++] = module;
    }
    return 0;
}

void code_unload(struct device *device) {
    for (size_t i = 0; i < device->n_modules; i++)
        (void)DEVICE_CALL(device, module_unload, device->modules[i]);
    free(TAKE_PTR(device->modules));
    device->n_modules = 0;
}
