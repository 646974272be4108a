#include "common/subprocess.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/fileio.h"

#define OUTPUT_MAX_BYTES MIB

int exit_status_from_wait(int wait_status) {
    return WIFSIGNALED(wait_status) ? EXIT_SIGNAL_BASE + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

/* `fds` become the standard streams. A negative one leaves that stream as it is. */
static int spawn(const char *const *argv, const int fds[static 3], pid_t *ret) {
    _cleanup_(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    _cleanup_(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none;
    int r = 0;

    (void)sigemptyset(&none);
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawnattr_init(&attributes);
    (void)posix_spawnattr_setsigmask(&attributes, &none);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    for (int stream = STDIN_FILENO; r == 0 && stream <= STDERR_FILENO; stream++)
        if (fds[stream] >= 0)
            r = posix_spawn_file_actions_adddup2(&actions, fds[stream], stream);
    return -(r ?: posix_spawnp(ret, argv[0], &actions, &attributes, (char *const *)argv, environ));
}

/* Output is captured in files, which cannot fill up as a pipe does while nobody reads it. */
static int spawn_with_streams(struct subprocess *subprocess, const char *const *argv,
                              enum subprocess_streams streams) {
    _cleanup_close_ int their_socket = -EBADF;
    int ends[2];

    if (streams != SUBPROCESS_INHERIT &&
        (subprocess->errors_fd = memfd_create("errors", MFD_CLOEXEC)) < 0)
        return negative_errno();
    if (streams == SUBPROCESS_CAPTURE &&
        (subprocess->output_fd = memfd_create("output", MFD_CLOEXEC)) < 0)
        return negative_errno();
    if (streams == SUBPROCESS_DIALOGUE) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
            return negative_errno();
        subprocess->socket_fd = ends[0];
        their_socket = ends[1];
    }

    int output_fd = streams == SUBPROCESS_DIALOGUE ? their_socket : subprocess->output_fd;
    return spawn(argv, (int[]){their_socket, output_fd, subprocess->errors_fd}, &subprocess->pid);
}

/* While SIGCHLD is ignored, the kernel throws exit statuses away. The action is changed only in
 * that case, because setting the default would also drop a SIGCHLD that is pending. */
static void keep_exit_statuses(struct subprocess *subprocess) {
    struct sigaction action;

    subprocess->sigchld_was_ignored =
        sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
    if (subprocess->sigchld_was_ignored)
        (void)signal(SIGCHLD, SIG_DFL);
}

static int read_captured(int fd, struct buffer *out) {
    if (fd < 0)
        return 0;
    return lseek(fd, 0, SEEK_SET) < 0 ? negative_errno() : read_all(fd, OUTPUT_MAX_BYTES, out);
}

static void finish(struct subprocess *subprocess, int status) {
    if (subprocess->sigchld_was_ignored)
        (void)signal(SIGCHLD, SIG_IGN);
    subprocess->pid = 0;
    subprocess->pidfd = safe_close(subprocess->pidfd);
    subprocess->deadline_usec = USEC_INFINITY;

    (void)read_captured(subprocess->errors_fd, &subprocess->errors);
    int r = read_captured(subprocess->output_fd, &subprocess->output);
    subprocess->status = subprocess->timed_out ? -ETIMEDOUT : r ?: status;
}

static void kill_and_reap(struct subprocess *subprocess, int status) {
    (void)kill(subprocess->pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(subprocess->pid, NULL, 0));
    finish(subprocess, status);
}

void subprocess_done(struct subprocess *subprocess) {
    if (subprocess->pid > 0)
        kill_and_reap(subprocess, -ECANCELED);
    (void)safe_close(subprocess->socket_fd);
    (void)safe_close(subprocess->output_fd);
    (void)safe_close(subprocess->errors_fd);
    buffer_done(&subprocess->output);
    buffer_done(&subprocess->errors);
    *subprocess = SUBPROCESS_INIT;
}

int subprocess_start(struct subprocess *subprocess, const char *const *argv,
                     enum subprocess_streams streams, usec_t timeout_usec) {
    subprocess_done(subprocess);
    keep_exit_statuses(subprocess);

    int r = spawn_with_streams(subprocess, argv, streams);
    if (r < 0) {
        finish(subprocess, r);
        return r;
    }

    subprocess->pidfd = (int)syscall(SYS_pidfd_open, subprocess->pid, 0);
    if (subprocess->pidfd < 0) {
        kill_and_reap(subprocess, negative_errno());
        return subprocess->status;
    }
    subprocess->deadline_usec = saturating_add(now_usec(CLOCK_MONOTONIC), timeout_usec);
    return 0;
}

void subprocess_reaped(struct subprocess *subprocess, pid_t pid, int wait_status) {
    if (pid > 0 && pid == subprocess->pid)
        finish(subprocess, exit_status_from_wait(wait_status));
}

bool subprocess_process(struct subprocess *subprocess) {
    int wait_status = 0;

    if (subprocess->pid == 0)
        return true;

    pid_t pid = waitpid(subprocess->pid, &wait_status, WNOHANG);
    if (pid != 0) {
        finish(subprocess, pid < 0 ? negative_errno() : exit_status_from_wait(wait_status));
        return true;
    }

    if (now_usec(CLOCK_MONOTONIC) >= subprocess->deadline_usec) {
        (void)kill(subprocess->pid, SIGKILL);
        subprocess->timed_out = true;
        subprocess->deadline_usec = USEC_INFINITY;
    }
    return false;
}

int subprocess_wait(struct subprocess *subprocess) {
    while (!subprocess_process(subprocess))
        (void)poll(&(struct pollfd){subprocess->pidfd, POLLIN, 0}, 1,
                   poll_timeout_msec(subprocess->deadline_usec));
    return subprocess->status;
}

int subprocess_run(struct subprocess *subprocess, const char *const *argv,
                   enum subprocess_streams streams, usec_t timeout_usec) {
    return subprocess_start(subprocess, argv, streams, timeout_usec) ?: subprocess_wait(subprocess);
}
