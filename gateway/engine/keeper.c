#include "gateway/engine/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "client/broker/exit-status.h"
#include "client/launch/command.h"
#include "common/process.h"
#include "common/subprocess.h"
#include "common/text.h"
#include "common/wire.h"

/* From SIGTERM to SIGKILL. It is shorter once the gateway is gone and nobody waits for a reply. */
#define GRACE_USEC (4 * USEC_PER_SEC)
#define ORPHANED_GRACE_USEC USEC_PER_SEC
#define KILL_REPEAT_USEC (50 * USEC_PER_MSEC)
#define CONTAINER_KILL_TIMEOUT_USEC (30 * USEC_PER_SEC)

struct keeper {
    pid_t engine; /* 0 once it has been reaped */
    int wait_status;
    usec_t kill_usec; /* USEC_INFINITY until it is stopping */
};

/* Runs in the forked process, and returns only if the engine cannot be run. */
static int exec_engine(const cJSON *order, pid_t keeper, struct error *error) {
    const cJSON *words = json_get(order, "argv"), *item;
    const char *folder = json_get_string(order, "folder", ".");
    _cleanup_free_ char **argv =
        (char **)calloc((size_t)cJSON_GetArraySize(words) + 1, sizeof(*argv));
    _cleanup_(command_done) struct command command = COMMAND_INIT;
    _cleanup_close_ int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    size_t n_words = 0;
    sigset_t none;

    if (!argv)
        return error_oom(error);
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)signal(SIGPIPE, SIG_DFL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != keeper || null < 0 ||
        dup2(null, STDIN_FILENO) < 0 || chdir(folder) < 0)
        return error_set(error, errno, "cannot start in %s: %m", folder);

    (void)unsetenv("BERTH_API_KEY");
    cJSON_ArrayForEach(item, json_get(order, "env"))
        (void)putenv(item->valuestring);
    cJSON_ArrayForEach(item, words)
        argv[n_words++] = item->valuestring;
    return command_init(&command, argv, error)
               ?: command_exec(&command, json_get(order, "grant"), error);
}

/* The keeper is a subreaper, so each descendant becomes its child once that one's parent is gone.
 * Nobody else reaps them, so their PIDs cannot be reused meanwhile. */
static void signal_children(int signal_number) {
    _cleanup_closedir_ DIR *proc = opendir("/proc");
    struct process_stat stat;

    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && process_stat_read(pid, &stat) >= 0 && stat.parent == getpid()) {
            (void)kill(pid, signal_number);
            (void)kill(pid, SIGCONT);
        }
    }
}

static void begin_stopping(struct keeper *keeper, usec_t grace_usec) {
    if (keeper->kill_usec == USEC_INFINITY && keeper->engine) {
        (void)kill(keeper->engine, SIGTERM);
        (void)kill(keeper->engine, SIGCONT);
    }

    usec_t kill_usec = now_usec(CLOCK_MONOTONIC) + grace_usec;
    keeper->kill_usec = MIN(keeper->kill_usec, kill_usec);
}

/* Returns whether any child is left. What the engine leaves behind is stopped too. */
static bool reap(struct keeper *keeper) {
    bool engine_exited = false;
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        if (pid == keeper->engine) {
            keeper->engine = 0;
            keeper->wait_status = status;
            engine_exited = true;
        }
    if (pid == 0 && engine_exited) {
        begin_stopping(keeper, GRACE_USEC);
        signal_children(SIGTERM);
    }
    return pid == 0;
}

static void keep(struct keeper *keeper, int signal_fd) {
    struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {STDIN_FILENO, POLLRDHUP, 0}};

    while (reap(keeper)) {
        struct signalfd_siginfo received;

        if (now_usec(CLOCK_MONOTONIC) >= keeper->kill_usec) {
            signal_children(SIGKILL);
            keeper->kill_usec = now_usec(CLOCK_MONOTONIC) + KILL_REPEAT_USEC;
        }
        (void)poll(fds, ELEMENTSOF(fds), poll_timeout_msec(keeper->kill_usec));
        while (read(signal_fd, &received, sizeof(received)) > 0)
            if (received.ssi_signo != SIGCHLD)
                begin_stopping(keeper, GRACE_USEC);
        if (fds[1].revents) {
            fds[1].fd = -EBADF;
            begin_stopping(keeper, ORPHANED_GRACE_USEC);
        }
    }
}

/* podman and docker pass SIGTERM on to their container, but it lives on if they are killed. */
static void kill_container(const cJSON *order) {
    _cleanup_subprocess_ struct subprocess runtime = SUBPROCESS_INIT;
    const char *argv[] = {cJSON_GetStringValue(cJSON_GetArrayItem(json_get(order, "argv"), 0)),
                          "kill", json_get_string(order, "container", NULL), NULL};

    if (argv[2])
        (void)subprocess_run(&runtime, argv, SUBPROCESS_CAPTURE, CONTAINER_KILL_TIMEOUT_USEC);
}

int keeper_main(void) {
    _cleanup_(wire_done) struct wire wire = WIRE_INIT(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
    _cleanup_json_ cJSON *order = NULL;
    struct keeper keeper = {.kill_usec = USEC_INFINITY};
    pid_t self = getpid();
    struct error error;
    sigset_t signals;

    /* In a session of its own, the engine gets no Ctrl-C from the gateway's terminal. */
    (void)setsid();
    (void)prctl(PR_SET_NAME, "berth-keeper");
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
    if (wire_receive(&wire, USEC_INFINITY, &order) < 0 || dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return EXIT_NO_LEASE;

    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGCHLD);
    (void)sigaddset(&signals, SIGTERM);
    (void)sigprocmask(SIG_BLOCK, &signals, NULL);
    _cleanup_close_ int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signal_fd < 0 || (keeper.engine = fork()) < 0) {
        log_error("cannot start the engine: %m");
        return EXIT_CANNOT_START;
    }
    if (keeper.engine == 0) {
        (void)exec_engine(order, self, &error);
        log_error("%s", error.message);
        return EXIT_CANNOT_START;
    }

    keep(&keeper, signal_fd);
    if (WIFSIGNALED(keeper.wait_status))
        kill_container(order);
    return exit_status_from_wait(keeper.wait_status);
}
