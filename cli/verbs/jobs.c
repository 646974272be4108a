/* berthctl jobs, wait and logs, which read the spool and need no broker. */
#include "cli/spool/log.h"
#include "cli/spool/spool.h"
#include "cli/spool/view.h"
#include "cli/verbs/verbs.h"
#include "client/broker/options.h"

static const struct option_spec follow_specs[] = {
    {"follow", NULL, option_bool, 0, "go on until the job has ended", NULL},
    {0},
};

/* A spool that does not exist gives -ENOENT, and counts as empty. Other failures are logged. */
static int open_spool(void) {
    struct error error;

    int fd = spool_open(false, &error);
    return fd < 0 && fd != -ENOENT ? log_error_errno(fd, "%s", error.message) : fd;
}

static int open_job(struct entry *entry, const char *id) {
    _cleanup_close_ int spool_fd = open_spool();
    struct error error;

    if (spool_fd < 0 && spool_fd != -ENOENT)
        return spool_fd;
    int r = entry_open_named(entry, spool_fd, id, &error);
    return r < 0 ? log_error_errno(r, "%s", error.message) : 0;
}

static int list_jobs(int spool_fd, bool json) {
    struct terminal terminal = terminal_detect(STDOUT_FILENO);
    _cleanup_json_ cJSON *rows = cJSON_CreateArray();
    _cleanup_buffer_ struct buffer table = {0};
    _cleanup_free_ uint64_t *ids = NULL;
    size_t n_ids = 0;

    int r = spool_fd < 0 ? 0 : spool_list_numbers(spool_fd, "", &ids, &n_ids);
    if (r < 0) {
        (void)log_error_errno(r, "cannot list the jobs: %m");
        return EXIT_FAILURE;
    }

    view_entry_heading(&table);
    for (size_t i = 0; i < n_ids; i++) {
        _cleanup_entry_ struct entry entry = ENTRY_INIT;
        struct error error;

        r = entry_open(&entry, spool_fd, ids[i], &error);
        if (r >= 0 && json)
            json_set(rows, NULL, entry_to_json(&entry));
        else if (r >= 0)
            view_entry(&terminal, &table, &entry);
        else if (r != -ENOENT) /* as it is while `submit` writes it */
            log_warning("%s", error.message);
    }
    return json ? print_json(rows) : print_text(&table);
}

int verb_jobs(int argc, char **argv) {
    struct client_options options = {0};
    const struct command_line command = {
        .name = "berthctl jobs",
        .description =
            "List your submitted jobs, oldest first, with their states and exit statuses.",
        .examples = "berthctl jobs\nberthctl jobs --json | jq '.[] | select(.state == \"failed\")'",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    _cleanup_close_ int spool_fd = open_spool();
    return spool_fd < 0 && spool_fd != -ENOENT ? EXIT_FAILURE : list_jobs(spool_fd, options.json);
}

static int await_job(const char *id, bool json) {
    _cleanup_entry_ struct entry entry = ENTRY_INIT;
    _cleanup_buffer_ struct buffer reason = {0};

    if (open_job(&entry, id) < 0)
        return EXIT_FAILURE;
    int r = entry_await(&entry, ENTRY_LOCK_RUNNER);
    if (r < 0) {
        (void)log_error_errno(r, "cannot wait for job %s: %m", id);
        return EXIT_FAILURE;
    }

    enum entry_state state = entry_state(&entry);
    entry_explain(&reason, &entry);
    if (json) {
        _cleanup_json_ cJSON *row = entry_to_json(&entry);
        (void)print_json(row);
    } else if (reason.size > 0 || state == ENTRY_CANCELLED) {
        log_warning("job %s: %s%s%s", id, entry_state_to_string(state), reason.size > 0 ? ": " : "",
                    buffer_string(&reason));
    }

    if (state == ENTRY_INTERRUPTED)
        return MAX(entry.progress.exit_status, EXIT_FAILURE);
    return entry.progress.exit_status < 0 ? EXIT_NO_LEASE : entry.progress.exit_status;
}

int verb_wait(int argc, char **argv) {
    struct client_options options = {0};
    const struct command_line command = {
        .name = "berthctl wait",
        .operands = "ID...",
        .description = "Wait until these submitted jobs have ended. The exit status is that of the "
                       "first of them "
                       "that did not exit with 0, and 75 for one that never ran.",
        .examples = "berthctl wait 7\nberthctl wait \"$train\" \"$evaluate\"",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
    };

    int n_ids = options_parse(&command, argc, argv), first_failure = 0;
    if (n_ids == 0)
        n_ids = log_error_errno(EINVAL, "say what to wait for: berthctl wait ID...");
    if (n_ids < 0)
        return options_exit_status(n_ids);

    /* A mistyped id is reported now, not hours later. */
    for (int i = 0; i < n_ids; i++) {
        _cleanup_entry_ struct entry entry = ENTRY_INIT;
        if (open_job(&entry, argv[i]) < 0)
            return EXIT_FAILURE;
    }
    for (int i = 0; i < n_ids; i++) {
        int status = await_job(argv[i], options.json);
        first_failure = first_failure ?: status;
    }
    return first_failure;
}

int verb_logs(int argc, char **argv) {
    _cleanup_entry_ struct entry entry = ENTRY_INIT;
    bool follow = false;
    const struct command_line command = {
        .name = "berthctl logs",
        .operands = "ID",
        .description = "Print what a submitted job has written to its standard output and error.",
        .examples = "berthctl logs 7\nberthctl logs --follow 7",
        .groups =
            (const struct option_group[]){{NULL, follow_specs, &follow},
                                          {NULL, client_option_specs, &(struct client_options){0}},
                                          {0}},
    };

    int r = options_parse_at_most_one(&command, argc, argv);
    if (r == 0)
        r = log_error_errno(EINVAL, "say whose log: berthctl logs ID");
    if (r < 0)
        return options_exit_status(r);
    if (open_job(&entry, argv[0]) < 0)
        return EXIT_FAILURE;

    r = job_log_print(&entry, follow);
    if (r < 0)
        (void)log_error_errno(r, "cannot print the log: %m");
    if (entry.progress.lost_log_bytes > 0)
        log_warning("%s of output could not be written, as on a full disk",
                    FORMAT_BYTES(entry.progress.lost_log_bytes));
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
