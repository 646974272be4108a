#include "probe/probe.h"

#include "common/text.h"

#define LIST_SEPARATORS ", \t"

static const char *const backend_names[] = {
    [GPU_BACKEND_AUTO] = "auto",
    [GPU_BACKEND_AMD] = "amd",
    [GPU_BACKEND_NVIDIA] = "nvidia",
    [GPU_BACKEND_ALL] = "all",
};

int gpu_backend_from_string(const char *name) {
    return TEXT_LOOKUP(backend_names, name);
}

const char *gpu_backend_to_string(enum gpu_backend backend) {
    return backend_names[backend];
}

static bool nvidia_smi_is_installed(void) {
    for (const char *path = getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin"; *path;) {
        size_t size = strcspn(path, ":");

        _cleanup_free_ char *program = text_format("%.*s/nvidia-smi", (int)size, path);
        if (program && access(program, X_OK) == 0)
            return true;
        path += size + (path[size] == ':');
    }
    return false;
}

static int add_selector(struct probe *probe, const char *word, struct error *error) {
    if (streq(word, "auto"))
        probe->schedule_supported = true;
    else if (streq(word, "all"))
        probe->schedule_all = true;
    else if (probe->n_selectors == PROBE_SELECTORS_MAX)
        return error_set(error, E2BIG, "more than %d GPUs are listed: use 'all'",
                         PROBE_SELECTORS_MAX);
    else
        return card_selector_parse(word, &probe->selectors[probe->n_selectors++], error);
    return 0;
}

static int set_selection(struct probe *probe, const char *gpus, struct error *error) {
    _cleanup_free_ char *words = strdup(gpus ?: "");
    if (!words)
        return error_oom(error);

    for (char *rest = words, *word; (word = strtok_r(rest, LIST_SEPARATORS, &rest));) {
        int r = add_selector(probe, word, error);
        if (r < 0)
            return r;
    }
    if (probe->n_selectors == 0)
        probe->schedule_supported = true;
    return 0;
}

int probe_init(struct probe *probe, const char *sysroot, enum gpu_backend backend, const char *gpus,
               struct error *error) {
    if (backend == GPU_BACKEND_AUTO)
        backend = nvidia_smi_is_installed() ? GPU_BACKEND_NVIDIA : GPU_BACKEND_AMD;
    *probe = (struct probe){.backend = backend};

    int r = sysroot_init(&probe->sysroot, sysroot, error);
    if (r < 0)
        return r;
    probe->host = host_read_setup(&probe->sysroot);
    return set_selection(probe, gpus, error);
}

bool probe_serves(const struct probe *probe, enum vendor vendor) {
    return probe->backend == GPU_BACKEND_ALL ||
           probe->backend == (vendor == VENDOR_AMD ? GPU_BACKEND_AMD : GPU_BACKEND_NVIDIA);
}

int probe_check_backend(const struct probe *probe, enum gpu_backend wanted, struct error *error) {
    if (wanted == GPU_BACKEND_AUTO || wanted == GPU_BACKEND_ALL || wanted == probe->backend ||
        probe->backend == GPU_BACKEND_ALL)
        return 0;
    return error_set(error, ENODEV,
                     "the broker serves only the %s backend: restart berthd with --gpu-backend %s "
                     "or --gpu-backend all",
                     backend_names[probe->backend], backend_names[wanted]);
}

void probe_read_host(const struct probe *probe, struct host_reading *ret) {
    host_read(&probe->sysroot, &probe->host, &(struct pool_estimate){0}, BYTES_UNKNOWN, ret);
}
