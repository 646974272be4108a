#include "cli/job/signals.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static const int end_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static bool is_end_signal(int signal_number) {
    for (size_t i = 0; i < ELEMENTSOF(end_signals); i++)
        if (end_signals[i] == signal_number)
            return true;
    return false;
}

/* Has these signals come through `fd`, and leaves the rest as the caller had them. */
static int intercept(struct job_signals *signals, const sigset_t *set) {
    sigset_t mask;

    int fd = signalfd(MAX(signals->fd, -1), set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    signals->fd = fd;
    (void)sigorset(&mask, set, &signals->caller_mask);
    return sigprocmask(SIG_SETMASK, &mask, NULL) < 0 ? negative_errno() : 0;
}

/* Whether the signal would end the job at its start: the caller neither blocks nor ignores it. */
static bool ends_by_default(const struct job_signals *signals, int signal_number) {
    struct sigaction action;

    return !sigismember(&signals->caller_mask, signal_number) &&
           sigaction(signal_number, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
}

/* Whether the signal has no effect on the held job, which therefore never learns of it. */
static bool is_discarded(const struct job_signals *signals, int signal_number) {
    struct sigaction action;

    return !sigismember(&signals->caller_mask, signal_number) &&
           (signal_number == SIGCONT || signal_number == SIGWINCH || signal_number == SIGURG ||
            (sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN));
}

/* The witness keeps even a discarded signal, so berthctl takes those too and has it forget them at
 * once. Doing that at the grant would wake one more process during the handoff. */
static int intercept_while_held(struct job_signals *signals) {
    sigset_t set;

    (void)sigemptyset(&set);
    (void)sigaddset(&set, SIGCHLD);
    (void)sigaddset(&set, SIGPIPE); /* a closed standard error must not kill berthctl */
    for (size_t i = 0; i < ELEMENTSOF(end_signals); i++)
        if (ends_by_default(signals, end_signals[i]))
            (void)sigaddset(&set, end_signals[i]);
    for (int number = 1; number < SIGRTMIN; number++)
        if (is_discarded(signals, number))
            (void)sigaddset(&set, number);
    witness_forget(&signals->witness);
    return intercept(signals, &set);
}

static int become_supervisor(struct job_signals *signals) {
    /* With SIGCHLD ignored, the kernel would throw the exit status away. */
    if (sigprocmask(SIG_BLOCK, NULL, &signals->caller_mask) < 0 ||
        sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &signals->caller_sigchld) <
            0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return negative_errno();
    return witness_start(&signals->witness);
}

int job_signals_take_ending(struct job_signals *signals) {
    int r = signals->fd < 0 ? become_supervisor(signals) : 0;
    return r < 0 ? r : intercept_while_held(signals);
}

int job_signals_take_all(struct job_signals *signals) {
    sigset_t all;

    (void)sigfillset(&all);
    return intercept(signals, &all);
}

void job_signals_restore(const struct job_signals *signals) {
    (void)sigaction(SIGCHLD, &signals->caller_sigchld, NULL);
    (void)sigprocmask(SIG_SETMASK, &signals->caller_mask, NULL);
}

void job_signals_done(struct job_signals *signals) {
    witness_done(&signals->witness);
    signals->fd = safe_close(signals->fd);
}

void raise_unblocked(int signal_number) {
    sigset_t set, old;

    (void)sigemptyset(&set);
    (void)sigaddset(&set, signal_number);
    (void)raise(signal_number);
    (void)sigprocmask(SIG_UNBLOCK, &set, &old);
    (void)sigprocmask(SIG_SETMASK, &old, NULL);
}

/* The shell sees only berthctl, so berthctl stops with the job. The exception is a SIGSTOP aimed at
 * the job alone: its SIGCONT will be too, and would leave berthctl stopped for good. */
static void follow_stop(const struct job_signals *signals, const struct command *command,
                        int signal_number) {
    if (signal_number != SIGSTOP || signals->stop_requested || getpgid(command->pid) != getpgrp())
        raise_unblocked(signal_number);
}

static void reap(struct job_signals *signals, struct command *command,
                 struct subprocess *const *helpers) {
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (WIFSTOPPED(status)) {
            if (pid == command->pid && command->state == COMMAND_RUNNING)
                follow_stop(signals, command, WSTOPSIG(status));
        } else if (pid == signals->witness.pid) {
            signals->witness.pid = 0;
        } else {
            command_reaped(command, pid, status);
            for (struct subprocess *const *helper = helpers; *helper; helper++)
                subprocess_reaped(*helper, pid, status);
        }
    }
}

static void relay(const struct job_signals *signals, const struct command *command,
                  const struct signalfd_siginfo *info) {
    int signal_number = (int)info->ssi_signo;
    pid_t sender = (pid_t)info->ssi_pid, group = getpgid(command->pid);

    if (witness_shared_signal(&signals->witness, signal_number, sender)) {
        /* The whole group got it. A job that has left the group missed it. Without berthctl that
         * job would have been the leader of the signalled group, so its own group gets the signal.
         */
        if (group != getpgrp())
            (void)kill(group == command->pid ? -group : command->pid, signal_number);
    } else if (sender != command->pid) {
        command_signal(command, signal_number);
    }
}

static void note_signal(struct job_signals *signals, const struct signalfd_siginfo *info) {
    int signal_number = (int)info->ssi_signo;

    if (is_end_signal(signal_number) && ends_by_default(signals, signal_number))
        signals->end_signal = signal_number;
    if (signal_number == SIGINT && info->ssi_code == SI_KERNEL)
        signals->interrupted = true;
    if (signal_number == SIGTSTP || signal_number == SIGTTIN || signal_number == SIGTTOU)
        signals->stop_requested = true;
    if (signal_number == SIGCONT)
        signals->stop_requested = false;
}

void job_signals_process(struct job_signals *signals, struct command *command,
                         struct subprocess *const *helpers) {
    struct signalfd_siginfo info;
    bool child_changed = false;

    while (read(signals->fd, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD) {
            child_changed = true;
        } else if ((pid_t)info.ssi_pid != getpid()) { /* which leaves out berthctl's own SIGPIPE */
            note_signal(signals, &info);
            if (command->state == COMMAND_RUNNING)
                relay(signals, command, &info);
            else
                witness_forget(&signals->witness);
        }
    }
    if (child_changed)
        reap(signals, command, helpers);
}
