/* berthctl submit: store a job, and leave a detached berthctl to run it in its turn. */
#include <inttypes.h>
#include <sys/stat.h>

#include "cli/job/detaching.h"
#include "cli/spool/logout.h"
#include "cli/spool/options.h"
#include "cli/spool/runner.h"
#include "cli/spool/spool.h"
#include "cli/verbs/verbs.h"
#include "client/launch/command.h"
#include "client/lease/words.h"
#include "common/terminal.h"
#include "common/text.h"

#define KEEP_FINISHED_USEC (30 * USEC_PER_DAY)

static int fail(int status, const struct error *error) {
    log_error("%s", error->message);
    return status;
}

static int print_id(const struct submit_options *options, uint64_t id) {
    return options->job.lease.client.json ? print_line("{\"id\":%" PRIu64 "}", id)
                                          : print_line("%" PRIu64, id);
}

/* The newest job always stays, so that no id is given twice. */
static void remove_old_jobs(int spool_fd) {
    usec_t cutoff_usec = saturating_sub(now_usec(CLOCK_REALTIME), KEEP_FINISHED_USEC);
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;

    (void)spool_list_numbers(spool_fd, "", &ids, &n_ids);
    for (size_t i = 0; i + 1 < n_ids; i++) {
        _cleanup_entry_ struct entry entry = ENTRY_INIT;

        if (entry_open(&entry, spool_fd, ids[i], NULL) < 0)
            continue;
        if (entry.progress.submitted_usec >= cutoff_usec)
            break;
        if (entry_state_is_final(entry_state(&entry)) &&
            MAX(entry.progress.started_usec, entry.progress.ended_usec) < cutoff_usec)
            spool_remove(spool_fd, ids[i]);
    }
}

static int check_dependency(int spool_fd, const char *id, struct error *error) {
    _cleanup_entry_ struct entry entry = ENTRY_INIT;

    int r = entry_open_named(&entry, spool_fd, id, error);
    if (r >= 0 && entry_state(&entry) == ENTRY_UNQUEUED)
        return error_set(error, ESRCH, "job %s is not queued; run berthctl submit --resume first",
                         id);
    return r;
}

/* Fills in the rest of the submission, and stores it. */
static int store(int spool_fd, const struct submit_options *options, struct submission submission,
                 uint64_t *ret_id, struct error *error) {
    _cleanup_free_ char *folder = get_current_dir_name();
    if (!folder)
        return error_set(error, errno, "cannot find the current folder: %m");
    _cleanup_free_ char *socket_path = broker_socket_path(options->job.lease.client.socket);
    _cleanup_free_ char **after = (char **)calloc(options->after.n_items + 1, sizeof(*after));
    if (!socket_path || !after)
        return error_oom(error);

    for (size_t i = 0; i < options->after.n_items; i++) {
        int r = check_dependency(spool_fd, options->after.items[i], error);
        if (r < 0)
            return r;
        memcpy((void *)&after[i], (const void *)&options->after.items[i], sizeof(*after));
    }
    submission.name = options->job.lease.name ?: words_job_name(submission.job);
    submission.folder = folder;
    submission.socket_path = socket_path;
    submission.umask = umask(0077);
    submission.after = after;
    submission.environment = environ;

    int r = entry_create(spool_fd, &submission, ret_id);
    return r < 0 ? error_set(error, r, "cannot store the job, so it was not submitted: %m") : 0;
}

static int submit(int spool_fd, const struct submit_options *options,
                  struct submission submission) {
    _cleanup_(command_done) struct command command = COMMAND_INIT;
    _cleanup_entry_ struct entry entry = ENTRY_INIT;
    struct error error;
    uint64_t id = 0;

    if (detaching_check(submission.job, options->job.containers.n_items > 0) < 0)
        return EXIT_USAGE;
    if (command_init(&command, submission.job, &error) < 0)
        return fail(EXIT_CANNOT_START, &error);
    if (store(spool_fd, options, submission, &id, &error) < 0)
        return fail(EXIT_FAILURE, &error);

    int status =
        entry_open(&entry, spool_fd, id, &error) < 0 ? EXIT_FAILURE : runner_start(&entry, &error);
    if (status != 0) {
        (void)entry_await(&entry, ENTRY_LOCK_RUNNER);
        spool_remove(spool_fd, id);
        return fail(status, &error);
    }

    status = print_id(options, id);
    if (*error.message)
        log_warning("it will not run: %s", error.message);
    else
        warn_if_logout_ends_jobs(entry.submission.socket_path);
    remove_old_jobs(spool_fd);
    return status;
}

/* The lease that the job was submitted under is long over. */
static void drop_lease_variable(char **environment) {
    char **kept = environment;

    for (; *environment; environment++)
        if (!startswith(*environment, "BERTH_LEASE="))
            *kept++ = *environment;
    *kept = NULL;
}

static int resume_one(int spool_fd, const struct submit_options *options, uint64_t id) {
    _cleanup_entry_ struct entry entry = ENTRY_INIT;
    struct error error;

    int r = entry_open(&entry, spool_fd, id, &error);
    if (r < 0)
        return r == -ENOENT ? 0 : fail(EXIT_FAILURE, &error);
    if (entry_state(&entry) == ENTRY_INTERRUPTED && !entry_state_is_final(entry.progress.state)) {
        log_warning("job %" PRIu64 " was running, and is not run again", id);
        (void)entry_finish(&entry, ENTRY_INTERRUPTED, NULL, ENTRY_RUNNING);
    }
    if (entry_state(&entry) != ENTRY_UNQUEUED)
        return 0;

    drop_lease_variable(entry.submission.environment);
    int status = runner_start(&entry, &error);
    if (*error.message)
        log_warning("job %" PRIu64 ": %s", id, error.message);
    return status != 0 || *error.message ? status : print_id(options, id);
}

/* Each job is in the queue before the next is started, which keeps their order. */
static int resume(int spool_fd, const struct submit_options *options) {
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;
    int worst = 0;

    int r = spool_list_numbers(spool_fd, "", &ids, &n_ids);
    if (r < 0) {
        (void)log_error_errno(r, "cannot list the jobs: %m");
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < n_ids; i++) {
        int status = resume_one(spool_fd, options, ids[i]);
        if (status == EXIT_NO_BROKER)
            return status;
        worst = worst ?: status;
    }
    return worst;
}

int verb_submit(int argc, char **argv) {
    _cleanup_submit_options_ struct submit_options options = SUBMIT_OPTIONS_INIT;
    _cleanup_free_ char **typed = (char **)calloc((size_t)argc + 1, sizeof(*typed));
    struct error error;

    if (!typed) {
        (void)log_oom();
        return EXIT_FAILURE;
    }
    memcpy((void *)typed, (void *)argv, (size_t)argc * sizeof(*typed));
    int n_words = submit_options_parse(&options, argc, argv);
    if (n_words < 0)
        return options_exit_status(n_words);
    typed[argc - n_words] = NULL;

    if ((n_words > 0) + options.resume + (options.run != NULL) != 1) {
        log_error("give either a job or --resume: berthctl submit [OPTION...] -- JOB...");
        return EXIT_USAGE;
    }
    _cleanup_close_ int spool_fd = spool_open(true, &error);
    if (spool_fd < 0)
        return fail(EXIT_FAILURE, &error);
    if (options.run)
        return runner_main(spool_fd, options.run);
    if (options.resume)
        return resume(spool_fd, &options);
    return submit(spool_fd, &options, (struct submission){.options = typed, .job = argv});
}
