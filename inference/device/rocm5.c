#include "inference/device/rocm5.h"

#include <limits.h>

#include "common/fileio.h"
#include "common/text.h"
#include "inference/device/environment.h"

/* KFD writes gfx1150 as 110500. */
#define FIRST_UNKNOWN_VERSION 110500
#define PROPERTIES_BYTES_MAX 4096

/* Returns 0 for a CPU's node, and a negative errno past the last node. A device cgroup can deny a
 * GPU, which the runtime then skips too. */
static long read_version(const char *nodes_folder, unsigned node) {
    static const char key[] = "gfx_target_version ";
    char path[PATH_MAX], text[PROPERTIES_BYTES_MAX];
    const char *line;
    int r;

    (void)snprintf(path, sizeof(path), "%s/%u/properties", nodes_folder, node);
    r = read_attribute(AT_FDCWD, path, text, sizeof(text));
    if (r < 0)
        return r == -EPERM ? 0 : r;
    line = strstr(text, key);
    return line ? strtol(line + strlen(key), NULL, 10) : 0;
}

static long apply_override(unsigned node, long version) {
    char name[64], *rest;
    long overridden = 0;

    (void)snprintf(name, sizeof(name), GFX_OVERRIDE_VARIABLE "_%u", node);
    rest = getenv(name) ?: getenv(GFX_OVERRIDE_VARIABLE);
    if (!rest)
        return version;
    for (int part = 0; part < 3; part++)
        overridden = overridden * 100 + (long)(strtoul(rest + (*rest == '.'), &rest, 10) % 100);
    return overridden;
}

/* The runtime never looks at a GPU that a lease's filter, which is one number, hides. */
static bool is_hidden(unsigned ordinal) {
    const char *filter = getenv("ROCR_VISIBLE_DEVICES");
    char *end;

    return filter && strtoul(filter, &end, 10) != ordinal && *end == '\0';
}

int rocm5_check_gpus(const char *nodes_folder, struct error *error) {
    unsigned ordinal = 0;
    bool found = false;
    long version;

    for (unsigned node = 0; (version = read_version(nodes_folder, node)) >= 0; node++) {
        if (version == 0 || is_hidden(ordinal++))
            continue;
        found = true;
        version = apply_override(node, version);
        if (version >= FIRST_UNKNOWN_VERSION)
            return error_set(error, ELIBACC,
                             "libamdhip64 is from ROCm 5, which aborts on gfx%ld%lx%lx; install "
                             "ROCm 6 or later, and name it in ROCM_PATH or BERTH_HIP_LIBRARY",
                             version / 10000, version / 100 % 100, version % 100);
    }
    if (!found)
        return error_set(error, ENODEV,
                         "it sees no GPU in %s (and libamdhip64 is from ROCm 5, which is too old "
                         "for gfx1150 and later)",
                         nodes_folder);
    return 0;
}
