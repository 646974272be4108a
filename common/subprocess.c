#include "common/subprocess.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/fileio.h"

#define OUTPUT_MAX_BYTES MIB

int program_spawn(const char *const *argv, int input_fd, int output_fd, int errors_fd, pid_t *ret) {
    _cleanup_(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    _cleanup_(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    sigset_t none;

    (void)sigemptyset(&none);
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawnattr_init(&attributes);
    (void)posix_spawnattr_setsigmask(&attributes, &none);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    int r = input_fd < 0 ? 0 : posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    return -(r ?: posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO)
                 ?: posix_spawn_file_actions_adddup2(&actions, errors_fd, STDERR_FILENO)
                 ?: posix_spawnp(ret, argv[0], &actions, &attributes, (char *const *)argv, environ));
}

int program_wait(pid_t pid) {
    int status;

    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return negative_errno();
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static int read_until_closed(int fd, usec_t deadline_usec, struct buffer *output) {
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    char chunk[4096];

    while (output->size <= OUTPUT_MAX_BYTES) {
        if (TEMP_FAILURE_RETRY(poll(&readable, 1, poll_timeout_msec(deadline_usec))) == 0)
            return -ETIMEDOUT;
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (size <= 0)
            return size < 0 ? negative_errno() : buffer_status(output);
        buffer_append(output, chunk, (size_t)size);
    }
    return -EFBIG;
}

static int capture(const char *const *argv, usec_t deadline_usec, struct buffer *output,
                   struct buffer *errors) {
    int ends[2], status;
    pid_t pid = 0;

    _cleanup_close_ int errors_fd = memfd_create("errors", MFD_CLOEXEC);
    if (errors_fd < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();
    _cleanup_close_ int output_fd = ends[0];

    int r = program_spawn(argv, -EBADF, ends[1], errors_fd, &pid);
    (void)close(ends[1]);
    if (r < 0)
        return r;

    r = read_until_closed(output_fd, deadline_usec, output);
    if (r < 0)
        (void)kill(pid, SIGKILL);
    status = program_wait(pid);
    if (r < 0)
        return r;

    if (lseek(errors_fd, 0, SEEK_SET) == 0)
        (void)read_all(errors_fd, OUTPUT_MAX_BYTES, errors);
    return status;
}

int program_capture(const char *const *argv, usec_t timeout_usec, struct buffer *output,
                    struct buffer *errors) {
    struct sigaction callers;

    /* With SIGCHLD ignored, the kernel would throw the exit status away. Setting the default when
     * it is already so would drop a pending one. */
    (void)sigaction(SIGCHLD, NULL, &callers);
    bool ignored = callers.sa_handler == SIG_IGN;
    if (ignored)
        (void)signal(SIGCHLD, SIG_DFL);
    int r = capture(argv, saturating_add(now_usec(CLOCK_MONOTONIC), timeout_usec), output, errors);
    if (ignored)
        (void)signal(SIGCHLD, SIG_IGN);
    return r;
}
