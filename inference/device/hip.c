#include "inference/device/hip.h"

#include <ctype.h>

#include "common/library.h"
#include "common/text.h"
#include "inference/device/rocm5.h"

// clang-format off
static const struct library_symbol symbols[] = {
    HIP_CALLS(RUNTIME_SYMBOL)
    RUNTIME_SYMBOL_OPTIONAL(hip.properties, hipGetDevicePropertiesR0600)
    RUNTIME_SYMBOL_OPTIONAL(hip.properties_before_6, hipGetDeviceProperties)
    {0},
};
// clang-format on

static int load_named(const char *library, struct runtime_calls *calls, void **ret_handle,
                      struct error *error) {
    return library_open((const char *[]){library, NULL}, symbols, calls, ret_handle, error);
}

/* Tries one release's file in one folder, which is empty for the dynamic linker's own search or
 * ends in a slash. Returns -ENOENT only if the file is not there. */
static int load_release(const char *folder, const char *suffix, struct runtime_calls *calls,
                        void **ret_handle, struct error *error) {
    _cleanup_free_ char *name = text_format("%slibamdhip64.so%s", folder, suffix);
    int r;

    if (!name)
        return error_oom(error);
    r = load_named(name, calls, ret_handle, error);
    /* If the file is there but a library that it needs is not, the linker names that library. */
    return r == -ENOENT && !startswith(error->message, name) ? -ELIBBAD : r;
}

/* ROCM_PATH is the user's choice, so it comes first. Elsewhere a distribution's old library must
 * not hide a newer one in /opt/rocm. A file with no suffix may be of any release. */
static int search(struct runtime_calls *calls, void **ret_handle, struct error *error) {
    const char *prefix = getenv("ROCM_PATH");
    _cleanup_free_ char *lib = text_format("%s/lib/", prefix ?: ""),
                        *lib64 = text_format("%s/lib64/", prefix ?: "");
    const struct {
        const char *folder, *suffixes[5];
    } places[] = {
        {lib, {".7", ".6", "", ".5"}},
        {lib64, {".7", ".6", "", ".5"}},
        {"", {".7", ".6"}},
        {"/opt/rocm/lib/", {".7", ".6"}},
        {"", {"", ".5"}},
        {"/opt/rocm/lib/", {"", ".5"}},
    };

    if (!lib || !lib64)
        return error_oom(error);
    for (size_t i = isempty(prefix) ? 2 : 0; i < ELEMENTSOF(places); i++)
        for (const char *const *suffix = places[i].suffixes; *suffix; suffix++) {
            int r = load_release(places[i].folder, *suffix, calls, ret_handle, error);
            if (r != -ENOENT)
                return r;
        }
    return error_set(error, ENOENT, "libamdhip64 was not found; BERTH_HIP_LIBRARY can name it");
}

static int hip_load(const char *library, struct runtime_calls *calls, void **ret_handle,
                    struct error *error) {
    int r;

    if (isempty(library))
        library = getenv("BERTH_HIP_LIBRARY");
    r = isempty(library) ? search(calls, ret_handle, error)
                         : load_named(library, calls, ret_handle, error);
    if (r < 0)
        return r;

    /* Asking for the version would start the runtime, so ROCm 5 is known by a call that it lacks.
     */
    return calls->hip.properties ? 0 : rocm5_check_gpus(KFD_NODES_FOLDER, error);
}

static const char *hip_result_name(const struct runtime_calls *calls, int result) {
    return calls->hip.result_name(result);
}

static int attribute_or_zero(const struct runtime_calls *calls, int attribute, int id) {
    int value = 0;

    return calls->device_attribute(&value, attribute, id) == RESULT_SUCCESS ? value : 0;
}

/* No attribute gives the gfx target. It is a string among the device's properties, whose layout
 * has changed between releases, so they are searched as plain bytes. The search starts at the end,
 * because the marketing name comes first and may also begin with "gfx". */
static int read_target(const struct runtime_calls *calls, int id, struct device_info *info) {
    int (*query)(void *, int) = calls->hip.properties ?: calls->hip.properties_before_6;
    _Alignas(max_align_t) char bytes[HIP_PROPERTIES_BYTES_MAX] = {0};
    int result;

    result = query ? query(bytes, id) : RESULT_NOT_FOUND;
    if (result != RESULT_SUCCESS)
        return result;

    for (size_t i = sizeof(bytes) - sizeof(info->target); i-- > 0;) {
        if (!startswith(bytes + i, "gfx") || !isdigit((unsigned char)bytes[i + 3]))
            continue;
        /* Features may follow, as in "gfx90a:xnack-". */
        bytes[i + strcspn(bytes + i, ":")] = '\0';
        TEXT_COPY(info->target, bytes + i);
        return RESULT_SUCCESS;
    }
    return RESULT_NOT_FOUND;
}

static int hip_describe(const struct runtime_calls *calls, int id, struct device_info *info) {
    int n_units = attribute_or_zero(calls, HIP_ATTRIBUTE_MULTIPROCESSOR_COUNT, id);

    info->n_units = MAX(n_units, 1);
    info->attributes = (struct device_attributes){
        .integrated = attribute_or_zero(calls, HIP_ATTRIBUTE_INTEGRATED, id),
        .managed_memory = attribute_or_zero(calls, HIP_ATTRIBUTE_MANAGED_MEMORY, id),
        .concurrent_managed_access =
            attribute_or_zero(calls, HIP_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, id),
        .pageable_memory_access =
            attribute_or_zero(calls, HIP_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, id),
    };
    return read_target(calls, id, info);
}

static int hip_attach(_unused_ const struct runtime_calls *calls, int id,
                      union runtime_current *ret) {
    ret->id = id;
    return RESULT_SUCCESS;
}

static int hip_bind(const struct runtime_calls *calls, union runtime_current wanted,
                    union runtime_current *ret_previous) {
    int result = calls->hip.get_device(&ret_previous->id);

    if (result != RESULT_SUCCESS || ret_previous->id == wanted.id)
        return result;
    return calls->hip.set_device(wanted.id);
}

static int hip_copy(const struct runtime_calls *calls, void *to, const void *from, size_t size,
                    void *stream) {
    return calls->hip.copy(to, from, size, HIP_COPY_DEFAULT, stream);
}

const struct runtime runtime_hip = {
    .kind = DEVICE_HIP,
    .vendor = "amd",
    .label = "HIP",
    .load = hip_load,
    .result_name = hip_result_name,
    .describe = hip_describe,
    .attach = hip_attach,
    .bind = hip_bind,
    .copy = hip_copy,
};
