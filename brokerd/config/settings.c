#include "brokerd/config/settings.h"

#include "brokerd/config/values.h"
#include "common/text.h"

#define AT(member) offsetof(struct config, member)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const struct option_spec fixed_specs[] = {
    {"gpu-backend", "BACKEND", option_choice, AT(gpu_backend),
     "auto, amd, nvidia or all (auto: NVIDIA where nvidia-smi is installed, else AMD)",
     CHOICES("auto", "amd", "nvidia", "all")},
    {"gpu", "LIST", setting_gpus, AT(gpus),
     "the cards to schedule: indices, PCI addresses, auto or all (auto)"},
    {"socket", "PATH", setting_path, AT(socket_path),
     "where to listen ($BERTH_SOCKET, else berth.sock in the runtime directory)"},
    {"socket-group", "GROUP", setting_string, AT(socket_group),
     "let this group use the socket too"},
    {"state-dir", "DIR", setting_path, AT(state_dir),
     "where leases and history are kept (~/.local/state/berth)"},
    {"http", "ADDR", setting_address, AT(http_address),
     "serve the dashboard, status and metrics on PORT or HOST:PORT (off)"},
    {"sysroot", "DIR", setting_path, AT(sysroot),
     "read DIR/sys and DIR/proc, as a simulated host provides"},
    {0},
};

static const struct option_spec lease_specs[] = {
    {"headroom-mib", "N", option_mib, AT(policy.headroom_bytes),
     "host RAM that an APU lease must leave available (2048)"},
    {"pressure-max", "PERCENT", setting_percent, AT(policy.pressure_max),
     "memory pressure at which APU leases wait (10)"},
    {"guard", "MODE", option_choice, AT(policy.guard),
     "kill a lease that is taking the host's last RAM: on, warn or off (on)",
     CHOICES("off", "warn", "on")},
    {"guard-mib", "N", option_mib, AT(policy.guard_bytes),
     "the host RAM under which the guard acts (512)"},
    {"tolerance-mib", "N", option_mib, AT(policy.tolerance_bytes),
     "how far over its baseline a pool counts as back (16)"},
    {"doubt-max-mib", "N", option_mib, AT(policy.doubt_max_bytes),
     "the most that a busy desktop may excuse; 0 is the exact rule (1024)"},
    {"release-grace", "T", option_duration, AT(policy.release_grace_usec),
     "how long memory may take to return before a lease is stuck (30s)"},
    {"write-off-mib", "N", option_mib, AT(policy.write_off_bytes),
     "after the grace, accept a loss this small that nobody holds (0)"},
    {"poll", "T", setting_poll, AT(policy.poll_usec), "time between routine readings (2s)"},
    {"default-wait", "T", option_duration, AT(default_wait_usec),
     "how long a request that names no limit may wait (2m)"},
    {"max-time", "T", setting_limit, AT(policy.max_time_usec),
     "the longest that any lease may run before it is drained (forever)"},
    {"queue", "ORDER", option_choice, AT(policy.queue),
     "within a priority: fifo, or fair to put light users first (fifo)", CHOICES("fifo", "fair")},
    {"patience", "T", option_duration, AT(policy.patience_usec),
     "how long an idle server keeps the card from lower priorities (30s)"},
    {"foreground-users", "LIST", setting_list, AT(foreground_users),
     "who may use foreground priority, besides root and the broker's user; * for all"},
    {"linger", "T", option_duration, AT(policy.linger_usec),
     "how long idle processes that a job left behind keep others waiting (forever)"},
    {"stowaways", "POLICY", option_choice, AT(policy.stowaways),
     "with a GPU process outside every lease: contest, or wait (contest)",
     CHOICES("contest", "wait")},
    {"allow", "LIST", setting_process_names, AT(policy.allowed_names),
     "process names that are no stowaways, such as gnome-shell,kwin*"},
    {"oom-score-adj", "N", setting_oom_score, AT(oom_score_adj),
     "for jobs and workers, since the OOM killer cannot see GTT (500)"},
    {0},
};

static const struct option_spec worker_specs[] = {
    {"worker", "WHEN", option_choice, AT(worker),
     "start a worker for a lease: on-request, or always (on-request)",
     CHOICES("on-request", "always")},
    {"model", "FILE", setting_path, AT(model), "the model for a worker whose request names none"},
    {"alloc", "MODE", option_keyword, AT(alloc), "auto, managed or device (auto)",
     CHOICES("auto", "managed", "device")},
    {"device", "DEVICE", option_keyword, AT(device), "auto, hip, cuda or cpu (auto)",
     CHOICES("auto", "hip", "cuda", "cpu")},
    {"hip-library", "FILE", setting_path, AT(hip_library),
     "libamdhip64.so, for a ROCm from pip or a tarball"},
    {"worker-socket", "PATH", setting_path, AT(worker_socket),
     "start workers by connecting here, as the system unit does"},
    {"worker-timeout", "T", setting_limit, AT(worker_timeout_usec),
     "kill a worker that is silent this long while loading (2m)"},
    {0},
};

static const struct option_spec watching_specs[] = {
    {"http-host", "LIST", setting_host_names, AT(http_hosts),
     "Host names to accept besides localhost and the listening address"},
    {"http-token-file", "FILE", setting_path, AT(http_token_file),
     "the bearer token; required beyond loopback"},
    {"history-mib", "N", option_mib, AT(history_bytes),
     "disk space for lease history; 0 keeps none (8)"},
    {0},
};

static const struct option_group groups[N_SETTING_GROUPS] = {
    {"Cards and addresses (a change needs a restart)", fixed_specs},
    {"Leases", lease_specs},
    {"Workers", worker_specs},
    {"Watching", watching_specs},
};

void settings_groups(struct config *config, struct option_group ret[static N_SETTING_GROUPS + 1]) {
    for (size_t i = 0; i < N_SETTING_GROUPS; i++)
        ret[i] = (struct option_group){groups[i].title, groups[i].specs, config};
    ret[N_SETTING_GROUPS] = (struct option_group){0};
}

void settings_set_defaults(struct config *config) {
    *config = (struct config){
        .policy.headroom_bytes = 2048 * MIB,
        .policy.pressure_max = 10,
        .policy.tolerance_bytes = 16 * MIB,
        .policy.doubt_max_bytes = 1024 * MIB,
        .policy.release_grace_usec = 30 * USEC_PER_SEC,
        .policy.poll_usec = 2 * USEC_PER_SEC,
        .default_wait_usec = 2 * USEC_PER_MINUTE,
        .policy.max_time_usec = USEC_INFINITY,
        .policy.linger_usec = USEC_INFINITY,
        .policy.patience_usec = 30 * USEC_PER_SEC,
        .policy.guard = GUARD_ON,
        .policy.guard_bytes = 512 * MIB,
        .oom_score_adj = 500,
        .alloc = "auto",
        .worker_timeout_usec = 2 * USEC_PER_MINUTE,
        .history_bytes = 8 * MIB,
    };
}

static char **string_of(struct config *config, const struct option_spec *spec) {
    return (char **)((char *)config + spec->offset);
}

void settings_free(struct config *config) {
    for (size_t i = 0; i < N_SETTING_GROUPS; i++)
        for (const struct option_spec *spec = groups[i].specs; spec->name; spec++)
            if (setting_is_string(spec))
                free(TAKE_PTR(*string_of(config, spec)));
}

void settings_drop_overridden_lists(struct config *config, struct config *flags) {
    for (size_t i = 0; i < N_SETTING_GROUPS; i++)
        for (const struct option_spec *spec = groups[i].specs; spec->name; spec++)
            if (setting_is_list(spec) && *string_of(flags, spec))
                free(TAKE_PTR(*string_of(config, spec)));
}

void settings_keep_fixed(struct config *fresh, struct config *running) {
    if (fresh->gpu_backend != running->gpu_backend)
        log_warning("gpu-backend has changed, which takes a restart");
    fresh->gpu_backend = running->gpu_backend;

    for (const struct option_spec *spec = fixed_specs; spec->name; spec++) {
        if (!setting_is_string(spec))
            continue;

        char *wanted = *string_of(fresh, spec), *in_use = *string_of(running, spec);
        if (!streq(wanted ?: "", in_use ?: ""))
            log_warning("%s has changed, which takes a restart", spec->name);
        *string_of(fresh, spec) = in_use;
        *string_of(running, spec) = wanted;
    }
}
