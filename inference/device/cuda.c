#include "inference/device/cuda.h"

#include "common/library.h"

static int cuda_load(_unused_ const char *library, struct runtime_calls *calls, void **ret_handle,
                     struct error *error) {
    static const struct library_symbol symbols[] = {CUDA_CALLS(RUNTIME_SYMBOL){0}};
    int r = library_open((const char *[]){"libcuda.so.1", NULL}, symbols, calls, ret_handle, error);

    return r == -ENOENT ? error_set(error, r, "libcuda was not found") : r;
}

static const char *cuda_result_name(const struct runtime_calls *calls, int result) {
    const char *name = NULL;

    return calls->cuda.result_name(result, &name) == RESULT_SUCCESS ? name : NULL;
}

/* The attributes stay false, so that the allocator takes nothing but plain device memory. */
static int cuda_describe(const struct runtime_calls *calls, int id, struct device_info *info) {
    int major = 0, minor = 0, n_units = 0, result;

    result = calls->device_attribute(&major, CUDA_ATTRIBUTE_CAPABILITY_MAJOR, id)
                 ?: calls->device_attribute(&minor, CUDA_ATTRIBUTE_CAPABILITY_MINOR, id)
                 ?: calls->device_attribute(&n_units, CUDA_ATTRIBUTE_MULTIPROCESSOR_COUNT, id);
    (void)snprintf(info->target, sizeof(info->target), "sm_%d", major * 10 + minor);
    info->n_units = MAX(n_units, 1);
    return result;
}

static int cuda_attach(const struct runtime_calls *calls, int id, union runtime_current *ret) {
    return calls->cuda.context_retain(&ret->context, id);
}

static void cuda_detach(const struct runtime_calls *calls, int id) {
    (void)calls->cuda.context_release(id);
}

static int cuda_bind(const struct runtime_calls *calls, union runtime_current wanted,
                     union runtime_current *ret_previous) {
    int result = calls->cuda.get_context(&ret_previous->context);

    if (result != RESULT_SUCCESS || ret_previous->context == wanted.context)
        return result;
    return calls->cuda.set_context(wanted.context);
}

static int cuda_copy(const struct runtime_calls *calls, void *to, const void *from, size_t size,
                     void *stream) {
    return calls->cuda.copy(to, from, size, stream);
}

const struct runtime runtime_cuda = {
    .kind = DEVICE_CUDA,
    .vendor = "nvidia",
    .label = "CUDA",
    .load = cuda_load,
    .result_name = cuda_result_name,
    .describe = cuda_describe,
    .attach = cuda_attach,
    .detach = cuda_detach,
    .bind = cuda_bind,
    .copy = cuda_copy,
};
