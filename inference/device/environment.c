#include "inference/device/environment.h"

#include <limits.h>

#include "common/text.h"

/* A filter that hides nothing. HIP ignores the part of the list that names no GPU. */
#define EVERY_GPU "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

static const char *const filter_names[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                           "CUDA_VISIBLE_DEVICES"};

static bool is_blank(const char *value) {
    return value && value[strspn(value, " \t\r\n")] == '\0';
}

/* For an entry of environ. HSA_OVERRIDE_GFX_VERSION_N applies to KFD's node N alone. */
static bool is_override(const char *entry) {
    const char *rest = startswith(entry, GFX_OVERRIDE_VARIABLE);

    if (rest && *rest == '_')
        rest += 1 + strspn(rest + 1, "0123456789");
    return rest && *rest == '=';
}

static void unset_blank_overrides(void) {
    for (size_t i = 0; environ[i];) {
        const char *value = is_override(environ[i]) ? strchr(environ[i], '=') + 1 : NULL;
        _cleanup_free_ char *name =
            is_blank(value) ? strndup(environ[i], value - 1 - environ[i]) : NULL;

        /* unsetenv() moves the later entries down by one. */
        if (!name || unsetenv(name) < 0)
            i++;
    }
}

static void unset_if_blank(const char *name) {
    if (is_blank(getenv(name)))
        (void)unsetenv(name);
}

int device_prepare_environment(struct error *error) {
    /* ROCm sees no GPU if one of these is empty. Unit files and containers often set a variable to
     * nothing in order to cancel it, so Berth takes empty to mean unset. */
    unset_blank_overrides();
    unset_if_blank("ROCR_VISIBLE_DEVICES");
    unset_if_blank("HIP_VISIBLE_DEVICES");
    unset_if_blank("TMPDIR");

    /* An empty CUDA_VISIBLE_DEVICES is NVIDIA's documented way to hide its cards, so it stays. HIP
     * reads it too, but only if it has no filter of its own. */
    if (is_blank(getenv("CUDA_VISIBLE_DEVICES")) &&
        setenv("HIP_VISIBLE_DEVICES", EVERY_GPU, false) < 0)
        return error_oom(error);

    /* ROCm would reserve 140 MiB of the GPU's pool as scratch, which no kernel of Berth's uses. */
    return setenv("HSA_SCRATCH_SINGLE_LIMIT", "0", true) < 0 ? error_oom(error) : 0;
}

void environment_list_overrides(struct buffer *out) {
    for (char **entry = environ; *entry; entry++)
        if (is_override(*entry))
            buffer_printf(out, " %s", *entry);
}

void environment_list_filters(struct buffer *out) {
    for (size_t i = 0; i < ELEMENTSOF(filter_names); i++) {
        const char *value = getenv(filter_names[i]);

        if (value && !streq(value, EVERY_GPU))
            buffer_printf(out, " %s=%s", filter_names[i], value);
    }
}

/* ROCm compiles its own copy kernels for the first stream, in the folder that LLVM picks. If that
 * fails, ROCm 6 reports that it is out of memory, and ROCm 7.2 crashes. */
int environment_check_temporary_folder(struct error *error) {
    const char *folder =
        getenv("TMPDIR") ?: getenv("TMP") ?: getenv("TEMP") ?: getenv("TEMPDIR") ?: "/tmp";
    char path[PATH_MAX];

    (void)snprintf(path, sizeof(path), "%s/berth-XXXXXX", folder);
    if (!mkdtemp(path))
        return error_set(error, errno,
                         "ROCm needs a temporary folder, and cannot write to %s: %m; set TMPDIR to "
                         "a writable one",
                         folder);
    (void)rmdir(path);
    return 0;
}
