#include "cli/job/witness.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/fileio.h"
#include "common/process.h"
#include "common/text.h"
#include "common/units.h"

#define WITNESS_NAME "(witness)"
#define ANY_SIGNAL 0
#define COMMAND_LINE_MAX (4 * MIB)

/* How long the witness waits for its copy of a signal. systemd and timeout(1) signal the main
 * process first, and the others a moment later. Other senders get little time, since it delays
 * every signal that is meant for berthctl alone. */
#define STAGGERED_WAIT_NSEC 20000000L
#define USUAL_WAIT_NSEC 250000L
/* The wait for an answer is limited, because someone may have stopped the witness. */
#define ANSWER_MSEC 2000

struct question {
    long signal_number, wait_nsec;
};

static bool take_signal(int signal_number, long timeout_nsec) {
    sigset_t set;

    (void)sigemptyset(&set);
    if (signal_number == ANY_SIGNAL)
        (void)sigfillset(&set);
    else
        (void)sigaddset(&set, signal_number);
    return TEMP_FAILURE_RETRY(
               sigtimedwait(&set, NULL, &(struct timespec){.tv_nsec = timeout_nsec})) > 0;
}

/* `pkill berthctl` does not signal the job. If it matched the witness, berthctl would take the
 * signal for one to the whole group and not pass it on. So both the name and the command line
 * change. */
static void change_name(void) {
    _cleanup_buffer_ struct buffer command = {0};

    (void)prctl(PR_SET_NAME, WITNESS_NAME);
    if (read_file(AT_FDCWD, "/proc/self/cmdline", COMMAND_LINE_MAX, &command) < 0)
        return;
    memset(program_invocation_name, 0, command.size);
    (void)snprintf(program_invocation_name, command.size, "%s", WITNESS_NAME);
}

static _Noreturn void serve(int fd) {
    struct question question;
    sigset_t all;

    (void)sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, NULL);

    /* Close all else: a copy of the broker's socket or of a caller's pipe would keep that open. */
    if (dup2(fd, STDIN_FILENO) < 0)
        _exit(EXIT_FAILURE);
    closefrom(STDIN_FILENO + 1);
    change_name();

    while (recv(STDIN_FILENO, &question, sizeof(question), 0) > 0) {
        if (question.signal_number == ANY_SIGNAL) {
            while (take_signal(ANY_SIGNAL, 0))
                continue;
            continue;
        }
        bool seen = take_signal((int)question.signal_number, question.wait_nsec);
        (void)send(STDIN_FILENO, &seen, sizeof(seen), MSG_NOSIGNAL);
    }
    _exit(EXIT_SUCCESS);
}

int witness_start(struct witness *witness) {
    int fds[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0)
        return negative_errno();
    _cleanup_close_ int ours = fds[0], theirs = fds[1];

    pid_t pid = fork();
    if (pid < 0)
        return negative_errno();
    if (pid == 0)
        serve(theirs);

    *witness = (struct witness){.pid = pid, .fd = TAKE_FD(ours)};
    return 0;
}

void witness_done(struct witness *witness) {
    if (witness->pid > 0) {
        (void)kill(witness->pid, SIGKILL);
        (void)waitpid(witness->pid, NULL, 0);
    }
    (void)safe_close(witness->fd);
    *witness = WITNESS_INIT;
}

void witness_forget(const struct witness *witness) {
    (void)send(witness->fd, &(struct question){ANY_SIGNAL, 0}, sizeof(struct question),
               MSG_NOSIGNAL);
}

static bool ask(const struct witness *witness, struct question question) {
    struct pollfd answer = {.fd = witness->fd, .events = POLLIN};
    bool seen = false;

    while (recv(witness->fd, &seen, sizeof(seen), MSG_DONTWAIT) > 0)
        continue; /* answers that came too late */

    return send(witness->fd, &question, sizeof(question), MSG_NOSIGNAL) > 0 &&
           poll(&answer, 1, ANSWER_MSEC) > 0 && recv(witness->fd, &seen, sizeof(seen), 0) > 0 &&
           seen;
}

/* A sender outside this PID namespace has the PID 0, and may be either. */
static bool staggers_signals(pid_t sender) {
    struct process_stat stat;

    return sender <= 1 || (process_stat_read(sender, &stat) >= 0 &&
                           (streq(stat.name, "systemd") || streq(stat.name, "timeout")));
}

bool witness_shared_signal(const struct witness *witness, int signal_number, pid_t sender) {
    const struct question question = {signal_number, staggers_signals(sender) ? STAGGERED_WAIT_NSEC
                                                                              : USUAL_WAIT_NSEC};

    if (!ask(witness, question))
        return false;

    /* If the group got the signal twice, the witness may hold only one, since pending signals
     * merge. Take the repeat now, or it would look as if berthctl alone had got it. */
    while (signal_number < SIGRTMIN && take_signal(signal_number, 0))
        (void)ask(witness, question);
    return true;
}
