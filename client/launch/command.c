#include "client/launch/command.h"

#include <linux/oom.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/broker/exit-status.h"
#include "client/launch/cgroup.h"
#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"

#define GRANT_MAX_BYTES (64 * KIB)

static int check_program(const char *path) {
    struct stat st;

    if (stat(path, &st) < 0 || eaccess(path, X_OK) < 0)
        return negative_errno();
    return S_ISDIR(st.st_mode) ? -EISDIR : 0;
}

static int find_program(const char *name, char **ret) {
    int r = -ENOENT;

    if (strchr(name, '/')) {
        *ret = strdup(name);
        return *ret ? check_program(name) : -ENOMEM;
    }

    for (const char *entry = getenv("PATH") ?: "/usr/bin:/bin"; *name; entry++) {
        int size = (int)strcspn(entry, ":");
        _cleanup_free_ char *path = text_format("%.*s/%s", size ?: 1, size ? entry : ".", name);

        int found = path ? check_program(path) : -ENOMEM;
        if (found == 0) {
            *ret = TAKE_PTR(path);
            return 0;
        }
        if (found == -ENOMEM || (found == -EACCES && access(path, F_OK) == 0))
            r = found;
        entry += size;
        if (!*entry)
            break;
    }
    return r;
}

int command_init(struct command *command, char *const *argv, struct error *error) {
    command->argv = argv;
    int r = find_program(argv[0], &command->program);
    return r < 0 ? error_set(error, r, "cannot run %s: %m", argv[0]) : 0;
}

/* What can be done before the grant, so that the handoff does not wait for it. */
struct exec_preparation {
    int oom_fd; /* /proc/self/oom_score_adj */
    long oom_score;
};

static struct exec_preparation prepare_exec(void) {
    int fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    char score[16] = "";

    if (fd >= 0 && read(fd, score, sizeof(score) - 1) <= 0)
        fd = safe_close(fd);
    return (struct exec_preparation){fd, strtol(score, NULL, 10)};
}

/* The OOM killer cannot see GTT, so it would pick the desktop over the job that holds the RAM. */
static void raise_oom_score(struct exec_preparation prepared, const cJSON *grant) {
    int wanted = (int)MIN(json_get_u64(grant, "oom_score_adj", 0), OOM_SCORE_ADJ_MAX);
    char score[16];

    if (prepared.oom_fd >= 0 && prepared.oom_score < wanted)
        (void)write_all(prepared.oom_fd, score,
                        (size_t)snprintf(score, sizeof(score), "%d", wanted));
}

static int exec_prepared(const struct command *command, struct exec_preparation prepared,
                         const cJSON *grant, struct error *error) {
    const cJSON *variable;

    raise_oom_score(prepared, grant);
    cJSON_ArrayForEach(variable, json_get(grant, "env")) {
        const char *value = cJSON_GetStringValue(variable);
        if ((value ? setenv(variable->string, value, true) : unsetenv(variable->string)) < 0)
            return error_set(error, errno, "cannot set %s: %m", variable->string);
    }
    (void)execvp(command->program, command->argv);
    return error_set(error, errno, "cannot run %s: %m", command->argv[0]);
}

int command_exec(const struct command *command, const cJSON *grant, struct error *error) {
    struct exec_preparation prepared = prepare_exec();

    int r = exec_prepared(command, prepared, grant, error);
    (void)safe_close(prepared.oom_fd);
    return r;
}

/* systemd names, by PID, the process that may use a service's sockets and its watchdog. */
static void take_over_from_parent(void) {
    static const char *const names[] = {"LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"};
    char parent[16], own[16];

    (void)snprintf(parent, sizeof(parent), "%d", getppid());
    (void)snprintf(own, sizeof(own), "%d", getpid());
    if (streq(getenv("LISTEN_PID") ?: "", parent))
        (void)unsetenv("LISTEN_PIDFDID"); /* an optional second check, which would fail */
    for (size_t i = 0; i < ELEMENTSOF(names); i++)
        if (streq(getenv(names[i]) ?: "", parent))
            (void)setenv(names[i], own, true);
}

/* Runs in the forked process. Returns its exit status if it never gets to exec. */
static int await_grant_and_exec(const struct command *command, const struct command_hooks *hooks,
                                int grant_fd) {
    _cleanup_json_ cJSON *grant = NULL;
    char text[GRANT_MAX_BYTES];
    struct error error;

    hooks->after_fork(hooks->userdata);
    take_over_from_parent();
    struct exec_preparation prepared = prepare_exec();

    /* The grant is one packet. If the parent dies first, none comes and the command never runs. */
    ssize_t size = TEMP_FAILURE_RETRY(recv(grant_fd, text, sizeof(text), 0));
    if (size <= 0 || json_parse_object(text, (size_t)size, &grant) < 0)
        return EXIT_NO_LEASE;
    (void)exec_prepared(command, prepared, grant, &error);
    hooks->exec_failed(&error, hooks->userdata);
    return EXIT_CANNOT_START;
}

static void remove_cgroup(struct command *command) {
    /* This fails while processes are left in it. A later cgroup_fork() removes it then. */
    if (command->cgroup)
        (void)rmdir(command->cgroup);
    free(TAKE_PTR(command->cgroup));
}

int command_hold(struct command *command, const struct command_hooks *hooks) {
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    _cleanup_close_ int ours = ends[0], theirs = ends[1];

    remove_cgroup(command);
    pid_t pid = cgroup_fork(&command->cgroup);
    if (pid < 0)
        return negative_errno();
    if (pid == 0) {
        (void)close(ours);
        _exit(await_grant_and_exec(command, hooks, theirs));
    }

    command->state = COMMAND_HELD;
    command->pid = pid;
    (void)safe_close(command->grant_fd);
    command->grant_fd = TAKE_FD(ours);
    return 0;
}

int command_start(struct command *command, const cJSON *grant) {
    _cleanup_free_ char *text = json_format(grant);
    if (!text)
        return -ENOMEM;
    if (send(command->grant_fd, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        return negative_errno();

    command->grant_fd = safe_close(command->grant_fd);
    command->state = COMMAND_RUNNING;
    return 0;
}

void command_reaped(struct command *command, pid_t pid, int wait_status) {
    if (pid != command->pid || command->state == COMMAND_EXITED)
        return;
    command->state = COMMAND_EXITED;
    command->wait_status = wait_status;
}

void command_signal(const struct command *command, int signal_number) {
    if (command->state == COMMAND_RUNNING)
        (void)kill(command->pid, signal_number);
}

void command_done(struct command *command) {
    command->grant_fd = safe_close(command->grant_fd);
    if (command->state == COMMAND_HELD) {
        (void)kill(command->pid, SIGKILL);
        (void)waitpid(command->pid, NULL, 0);
    }
    remove_cgroup(command);
    free(TAKE_PTR(command->program));
    command->state = COMMAND_NONE;
}
