#include "brokerd/worker/spawn.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/array.h"
#include "common/socket.h"
#include "common/text.h"

#define NOBODY 65534
#define EXIT_CANNOT_START 127

/* Everything that the child needs. It is worked out before the fork, because another thread may
 * hold a lock of libc's at that moment, and the child could then never take it. */
struct launch {
    char *path;
    char **environment;
    char lease_variable[sizeof("BERTH_LEASE=") + LEASE_ID_SIZE];
    bool as_nobody;
    struct gpu_groups groups;
};

static void launch_done(struct launch *launch) {
    free(launch->path);
    free((void *)launch->environment);
}

/* Copies the broker's environment, less what the service manager meant for the broker alone. */
static int copy_environment(struct launch *launch, const struct lease *lease) {
    size_t n = 0;

    (void)snprintf(launch->lease_variable, sizeof(launch->lease_variable), "BERTH_LEASE=%s",
                   lease->id);
    if (ARRAY_APPEND(launch->environment, n, launch->lease_variable) < 0)
        return -ENOMEM;

    for (char **entry = environ; *entry; entry++)
        if (!startswith(*entry, "NOTIFY_SOCKET=") && !startswith(*entry, "WATCHDOG_") &&
            !startswith(*entry, "BERTH_LEASE=") && ARRAY_APPEND(launch->environment, n, *entry) < 0)
            return -ENOMEM;
    return ARRAY_APPEND(launch->environment, n, NULL);
}

struct gpu_groups spawn_find_gpu_groups(void) {
    static const char *const names[] = {"render", "video"};
    struct gpu_groups groups = {0};

    for (size_t i = 0; i < ELEMENTSOF(names); i++) {
        const struct group *group = getgrnam(names[i]);
        if (group)
            groups.ids[groups.count++] = group->gr_gid;
    }
    return groups;
}

static bool drop_privileges(const struct launch *launch) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (launch->as_nobody &&
        (setgroups(launch->groups.count, launch->groups.ids) < 0 ||
         setresgid(NOBODY, NOBODY, NOBODY) < 0 || setresuid(NOBODY, NOBODY, NOBODY) < 0))
        return false;

    /* With no new privileges, not even root gets its capabilities back from the exec. */
    return syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

/* The worker gets its own session, so that Ctrl-C on the broker's terminal does not reach it. */
static void become_worker(const struct launch *launch, int channel) {
    const char *const argv[] = {launch->path, "lease", NULL};
    sigset_t none;

    (void)sigemptyset(&none);
    (void)signal(SIGXFSZ, SIG_DFL);
    if (sigprocmask(SIG_SETMASK, &none, NULL) == 0 && setsid() >= 0 &&
        dup2(channel, STDIN_FILENO) >= 0 && drop_privileges(launch))
        (void)execve(launch->path, (char *const *)argv, launch->environment);
}

int spawn_child(const struct lease *lease, const struct gpu_groups *groups, pid_t *ret_pid,
                struct error *error) {
    _cleanup_(launch_done) struct launch launch = {
        .as_nobody = geteuid() == 0 && lease->request.uid != 0, .groups = *groups};
    int pair[2];

    int r = process_sibling_program("berth-worker", &launch.path);
    if (r >= 0)
        r = copy_environment(&launch, lease);
    if (r < 0)
        return error_set(error, r, "cannot start berth-worker: %m");
    if (access(launch.path, X_OK) < 0)
        return error_set(error, errno, "cannot run %s: %m", launch.path);

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set(error, errno, "cannot start berth-worker: %m");
    _cleanup_close_ int ours = pair[0], theirs = pair[1];

    pid_t pid = fork();
    if (pid < 0)
        return error_set(error, errno, "cannot start berth-worker: %m");
    if (pid == 0) {
        become_worker(&launch, theirs);
        _exit(EXIT_CANNOT_START);
    }

    *ret_pid = pid;
    return TAKE_FD(ours);
}

int spawn_activated(const char *socket_path, struct error *error) {
    struct sockaddr_un address;

    int r = socket_address(socket_path, &address);
    if (r < 0)
        return error_set(error, r, "%s: %m", socket_path);

    /* Not blocking, since a manager that has stopped accepting must not stop the broker. */
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return error_set(error, errno, "cannot start a worker through %s: %m", socket_path);
    return TAKE_FD(fd);
}

static bool is_runtime_setting(const char *name) {
    static const char *const prefixes[] = {
        "AMD_", "BERTH_", "CUDA_",   "DEBUG_CLR_", "DEBUG_HIP_", "GPU_",
        "HIP_", "HSA_",   "HSAKMT_", "ROC_",       "ROCM_",      "ROCR_",
    };

    for (size_t i = 0; i < ELEMENTSOF(prefixes); i++)
        if (startswith(name, prefixes[i]))
            return true;
    return false;
}

void spawn_add_runtime_settings(cJSON *env) {
    for (char **entry = environ; *entry; entry++) {
        _cleanup_free_ char *name = strndup(*entry, strcspn(*entry, "="));

        if (!name || !is_runtime_setting(name) || cJSON_GetObjectItemCaseSensitive(env, name))
            continue;
        /* An empty value is sent as null, which unsets it: ROCm would take an empty
         * HSA_OVERRIDE_GFX_VERSION for a bad one, and hide every GPU. */
        const char *value = getenv(name);
        json_set(env, name, isempty(value) ? cJSON_CreateNull() : cJSON_CreateString(value));
    }
}
