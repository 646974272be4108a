#include "cli/job/signals.h"

#include <linux/oom.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/broker/exit-status.h"
#include "client/launch/cgroup.h"
#include "common/fileio.h"
#include "common/subprocess.h"
#include "common/text.h"

#define GRANT_MAX_BYTES (64 * KIB)

static const int end_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

static bool is_end_signal(int signal_number) {
    for (size_t i = 0; i < ELEMENTSOF(end_signals); i++)
        if (end_signals[i] == signal_number)
            return true;
    return false;
}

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

int job_init(struct job *job, char *const *argv) {
    job->argv = argv;
    int r = find_program(argv[0], &job->program);
    return r < 0 ? log_error_errno(r, "cannot run %s: %m", argv[0]) : 0;
}

/* The OOM killer cannot see GTT, so it would pick the desktop over the job that holds the RAM. */
static void raise_oom_score(int wanted) {
    char score[16] = "";

    _cleanup_close_ int fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (fd >= 0 && read(fd, score, sizeof(score) - 1) > 0 && strtol(score, NULL, 10) < wanted)
        (void)write_all(fd, score, (size_t)snprintf(score, sizeof(score), "%d", wanted));
}

int job_exec(const struct job *job, const cJSON *grant) {
    const cJSON *variable;

    raise_oom_score((int)MIN(json_get_u64(grant, "oom_score_adj", 0), OOM_SCORE_ADJ_MAX));
    cJSON_ArrayForEach(variable, json_get(grant, "env")) {
        const char *value = cJSON_GetStringValue(variable);
        if ((value ? setenv(variable->string, value, true) : unsetenv(variable->string)) < 0)
            return log_error_errno(errno, "cannot set %s: %m", variable->string);
    }
    (void)execvp(job->program, job->argv);
    return log_error_errno(errno, "cannot run %s: %m", job->argv[0]);
}

static _Noreturn void wait_at_gate(const struct job *job, int gate_fd) {
    char text[GRANT_MAX_BYTES];
    cJSON *grant;

    (void)sigaction(SIGCHLD, &job->caller_sigchld, NULL);
    (void)sigprocmask(SIG_SETMASK, &job->caller_mask, NULL);

    /* One packet or none: if berthctl dies first, the job never runs. */
    ssize_t size = TEMP_FAILURE_RETRY(recv(gate_fd, text, sizeof(text), 0));
    if (size <= 0 || json_parse_object(text, (size_t)size, &grant) < 0)
        _exit(EXIT_NO_LEASE);
    (void)job_exec(job, grant);
    _exit(EXIT_CANNOT_START);
}

/* Has these signals come through signal_fd, and leaves the rest as the caller had them. */
static int intercept(struct job *job, const sigset_t *signals) {
    sigset_t mask;

    int fd = signalfd(MAX(job->signal_fd, -1), signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    job->signal_fd = fd;
    (void)sigorset(&mask, signals, &job->caller_mask);
    return sigprocmask(SIG_SETMASK, &mask, NULL) < 0 ? negative_errno() : 0;
}

/* Whether the signal would have ended the bare job before it set up handlers of its own. */
static bool caller_heeds(const struct job *job, int signal_number) {
    struct sigaction action;

    return !sigismember(&job->caller_mask, signal_number) &&
           sigaction(signal_number, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
}

/* With no job to stand in for, berthctl takes only the signals that it must tidy up after. */
static int intercept_while_held(struct job *job) {
    sigset_t signals;

    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGCHLD);
    (void)sigaddset(&signals, SIGPIPE); /* an unread message of ours must not cost the job */
    for (size_t i = 0; i < ELEMENTSOF(end_signals); i++)
        if (caller_heeds(job, end_signals[i]))
            (void)sigaddset(&signals, end_signals[i]);
    return intercept(job, &signals);
}

static int become_supervisor(struct job *job) {
    /* With SIGCHLD ignored, the kernel would throw the exit status away. */
    if (sigprocmask(SIG_BLOCK, NULL, &job->caller_mask) < 0 ||
        sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &job->caller_sigchld) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return negative_errno();
    return witness_start(&job->witness);
}

static void remove_cgroup(struct job *job) {
    /* This fails while processes linger there, and then it falls to a later sweep. */
    if (job->cgroup)
        (void)rmdir(job->cgroup);
    free(TAKE_PTR(job->cgroup));
}

static int fork_held(struct job *job) {
    int gate[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, gate) < 0)
        return negative_errno();
    _cleanup_close_ int ours = gate[0], theirs = gate[1];

    remove_cgroup(job);
    pid_t pid = cgroup_fork(&job->cgroup);
    if (pid < 0)
        return negative_errno();
    if (pid == 0) {
        (void)close(ours);
        wait_at_gate(job, theirs);
    }

    job->state = JOB_HELD;
    job->pid = pid;
    job->gate_fd = TAKE_FD(ours);
    return 0;
}

int job_hold(struct job *job) {
    int r = job->state == JOB_NONE ? become_supervisor(job) : 0;
    if (r >= 0)
        r = intercept_while_held(job);
    if (r >= 0)
        r = fork_held(job);
    return r < 0 ? log_error_errno(r, "cannot start a process for %s: %m", job->argv[0]) : 0;
}

int job_start(struct job *job, const cJSON *grant) {
    _cleanup_free_ char *text = json_format(grant);
    sigset_t all;

    (void)sigfillset(&all);
    int r = text ? intercept(job, &all) : -ENOMEM;
    if (r >= 0 && send(job->gate_fd, text, strlen(text), MSG_NOSIGNAL) < 0)
        r = negative_errno();
    if (r < 0)
        return log_error_errno(r, "cannot start %s: %m", job->argv[0]);

    witness_forget(&job->witness);
    job->gate_fd = safe_close(job->gate_fd);
    job->state = JOB_RUNNING;
    return 0;
}

void job_done(struct job *job) {
    job->gate_fd = safe_close(job->gate_fd);
    if (job->state == JOB_HELD) {
        (void)kill(job->pid, SIGKILL);
        (void)waitpid(job->pid, NULL, 0);
    }
    witness_done(&job->witness);
    remove_cgroup(job);
    job->signal_fd = safe_close(job->signal_fd);
    free(TAKE_PTR(job->program));
    job->state = JOB_NONE;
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
static void follow_stop(const struct job *job, int signal_number) {
    if (signal_number != SIGSTOP || job->stop_requested || getpgid(job->pid) != getpgrp())
        raise_unblocked(signal_number);
}

static void reap(struct job *job) {
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (WIFSTOPPED(status)) {
            if (pid == job->pid && job->state == JOB_RUNNING)
                follow_stop(job, WSTOPSIG(status));
        } else if (pid == job->witness.pid) {
            job->witness.pid = 0;
        } else if (pid == job->pid && job->state != JOB_EXITED) {
            job->state = JOB_EXITED;
            job->wait_status = status;
        }
    }
}

static void relay(struct job *job, const struct signalfd_siginfo *info) {
    int signal_number = (int)info->ssi_signo;
    pid_t sender = (pid_t)info->ssi_pid, group = getpgid(job->pid);

    if (witness_shared_signal(&job->witness, signal_number)) {
        /* Bare, a job that makes a group of its own would have been that group's leader already. */
        if (group != getpgrp())
            (void)kill(group == job->pid ? -group : job->pid, signal_number);
    } else if (sender != job->pid) {
        job_signal(job, signal_number);
    }
}

static void note_signal(struct job *job, const struct signalfd_siginfo *info) {
    int signal_number = (int)info->ssi_signo;

    if (is_end_signal(signal_number) && caller_heeds(job, signal_number))
        job->end_signal = signal_number;
    if (signal_number == SIGINT && info->ssi_code == SI_KERNEL)
        job->interrupted = true;
    if (signal_number == SIGTSTP || signal_number == SIGTTIN || signal_number == SIGTTOU)
        job->stop_requested = true;
    if (signal_number == SIGCONT)
        job->stop_requested = false;
}

void job_handle_signals(struct job *job) {
    struct signalfd_siginfo info;
    bool child_changed = false;

    while (read(job->signal_fd, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD) {
            child_changed = true;
        } else if ((pid_t)info.ssi_pid != getpid()) { /* else our own SIGPIPE */
            note_signal(job, &info);
            if (job->state == JOB_RUNNING)
                relay(job, &info);
        }
    }
    if (child_changed)
        reap(job);
}

void job_signal(const struct job *job, int signal_number) {
    if (job->state == JOB_RUNNING)
        (void)kill(job->pid, signal_number);
}

int job_exit_status(const struct job *job) {
    return exit_status_from_wait(job->wait_status);
}
