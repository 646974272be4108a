#include "cli/spool/runner.h"

#include <inttypes.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cli/blocking/wait.h"
#include "cli/spool/log.h"
#include "cli/spool/supervisor.h"
#include "client/broker/exit-status.h"
#include "common/array.h"
#include "common/fileio.h"
#include "common/text.h"

/* The runner has a session of its own, and nothing of the caller's but `report_fd`. */
static int spawn(const struct entry *entry, int report_fd) {
    _cleanup_free_ char *program = realpath("/proc/self/exe", NULL);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    char id[FORMAT_MAX];
    sigset_t none, all;

    if (!program)
        return negative_errno();
    (void)snprintf(id, sizeof(id), "%" PRIu64, entry->id);
    char *const argv[] = {(char[]){"berthctl"}, (char[]){"submit"}, (char[]){"--run"}, id, NULL};
    (void)sigemptyset(&none);
    (void)sigfillset(&all);
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawnattr_init(&attributes);

    int r = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF)
        ?: posix_spawnattr_setsigmask(&attributes, &none)
        ?: posix_spawnattr_setsigdefault(&attributes, &all)
        ?: posix_spawn_file_actions_adddup2(&actions, report_fd, STDOUT_FILENO)
        ?: posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0)
        ?: posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDERR_FILENO)
        ?: posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1)
        ?: posix_spawn(NULL, program, &actions, &attributes, argv, entry->submission.environment);
    (void)posix_spawnattr_destroy(&attributes);
    (void)posix_spawn_file_actions_destroy(&actions);
    return -r;
}

int runner_start(const struct entry *entry, struct error *error) {
    char report[sizeof(error->message)] = "", *reason;
    int ends[2];

    int r = pipe2(ends, O_CLOEXEC) < 0 ? negative_errno() : 0;
    if (r >= 0) {
        _cleanup_close_ int ours = ends[0];

        r = spawn(entry, ends[1]);
        (void)safe_close(ends[1]);
        if (r >= 0 && TEMP_FAILURE_RETRY(read(ours, report, sizeof(report) - 1)) <= 0)
            r = -ECHILD;
    }
    if (r < 0) {
        error_format(error, r, "cannot start the job's runner: %m");
        return EXIT_FAILURE;
    }

    int status = (int)strtol(report, &reason, 10);
    error_format(error, 0, "%s", text_strip(reason));
    return status;
}

/* Copies one read's worth. Returns how much, which is 0 at the end of the output. */
static size_t copy_some(int output_fd, struct job_log *log) {
    char chunk[64 * KIB];

    ssize_t n = read(output_fd, chunk, sizeof(chunk));
    if (n <= 0)
        return 0;
    job_log_write(log, chunk, (size_t)n);
    return (size_t)n;
}

/* A daemon that the job left may write for ever, so only what is in the pipe now is taken. */
static void copy_pending(int output_fd, struct job_log *log) {
    int n_pending = 0;

    (void)ioctl(output_fd, FIONREAD, &n_pending);
    for (size_t left = (size_t)n_pending, n = 1; left > 0 && n > 0; left = saturating_sub(left, n))
        n = copy_some(output_fd, log);
}

static void keep_log(struct entry *entry, uint64_t limit_bytes, int output_fd, pid_t supervisor) {
    _cleanup_(job_log_done) struct job_log log = JOB_LOG_INIT;
    struct process_stat stat;

    log.folder_fd = entry->folder_fd;
    log.limit_bytes = limit_bytes;
    _cleanup_close_ int pidfd = process_stat_read(supervisor, &stat) ?: process_open(stat.id);
    while (pidfd >= 0 && !WAIT_FOR(USEC_INFINITY, pidfd, output_fd) &&
           copy_some(output_fd, &log) > 0)
        continue;
    (void)waitpid(supervisor, NULL, 0);
    copy_pending(output_fd, &log);

    if (log.lost_bytes > 0 && entry_refresh(entry) >= 0) {
        entry->progress.lost_log_bytes = log.lost_bytes;
        (void)entry_update(entry, &entry->progress, entry->progress.state);
    }
    entry_unlock(entry, ENTRY_LOCK_UNQUEUED);
    entry_unlock(entry, ENTRY_LOCK_RUNNER);

    while (copy_some(output_fd, &log) > 0)
        continue;
}

/* The runner takes no signal. It ends when the job's output does, so the job never gets SIGPIPE. */
static int fork_supervisor(struct supervisor *supervisor) {
    sigset_t all, old;
    int ends[2];

    (void)sigfillset(&all);
    if (pipe2(ends, O_CLOEXEC) < 0 || sigprocmask(SIG_BLOCK, &all, &old) < 0)
        return negative_errno();
    _cleanup_close_ int ours = ends[0], theirs = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return negative_errno();
    if (pid == 0) {
        ours = safe_close(ours);
        (void)dup2(theirs, STDOUT_FILENO);
        (void)dup2(theirs, STDERR_FILENO);
        (void)sigprocmask(SIG_SETMASK, &old, NULL);
        supervisor_run(supervisor);
        return 0;
    }

    theirs = safe_close(theirs);
    supervisor->report_fd = safe_close(supervisor->report_fd);
    (void)dup2(STDIN_FILENO, STDOUT_FILENO);
    keep_log(supervisor->entry, supervisor->options->log_bytes, ours, pid);
    return 0;
}

/* The options borrow from the entry. Parsing changes the array, so it is a copy. */
static int parse_stored_options(const struct entry *entry, struct submit_options *options) {
    _cleanup_free_ char **words = NULL;
    size_t n_words = 0;

    for (char **word = entry->submission.options; *word; word++)
        if (ARRAY_APPEND(words, n_words, *word) < 0)
            return -ENOMEM;
    if (ARRAY_APPEND(words, n_words, NULL) < 0)
        return -ENOMEM;
    return MIN(submit_options_parse(options, (int)n_words - 1, words), 0);
}

static int run(struct supervisor *supervisor, const char *id, struct error *error) {
    struct entry *entry = supervisor->entry;

    int r = entry_open_named(entry, supervisor->spool_fd, id, error);
    if (r < 0)
        return r;
    r = entry_claim(entry);
    if (r == -EBUSY || (r >= 0 && entry->progress.state > ENTRY_QUEUED))
        return 0; /* another `submit --resume` came first */

    (void)umask(entry->submission.umask);
    r = r ?: parse_stored_options(entry, supervisor->options) ?: fork_supervisor(supervisor);
    return r < 0 ? error_set(error, r, "cannot run job %s: %m", id) : 0;
}

int runner_main(int spool_fd, const char *id) {
    _cleanup_submit_options_ struct submit_options options = SUBMIT_OPTIONS_INIT;
    _cleanup_entry_ struct entry entry = ENTRY_INIT;
    struct supervisor supervisor = {
        .spool_fd = spool_fd,
        .entry = &entry,
        .options = &options,
        .report_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0),
    };
    struct error error = {""};

    int status = run(&supervisor, id, &error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    supervisor_report(&supervisor, status, error.message);
    return status;
}
