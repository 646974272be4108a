/* berthctl why: what a request is waiting for, followed back to whatever holds the card. */
#include "cli/blocking/events.h"
#include "cli/blocking/history.h"
#include "cli/spool/spool.h"
#include "cli/spool/view.h"
#include "cli/verbs/verbs.h"
#include "cli/view/doubt.h"
#include "cli/view/history.h"
#include "cli/view/status.h"
#include "common/text.h"

static bool is_named(const cJSON *row, const char *name) {
    return !name || streq(json_get_string(row, "id", ""), name) ||
           streq(json_get_string(row, "engine", ""), name);
}

static const cJSON *find_id(const cJSON *rows, const char *id) {
    const cJSON *row;

    cJSON_ArrayForEach(row, rows)
        if (streq(json_get_string(row, "id", ""), id))
            return row;
    return NULL;
}

/* A request waits only behind earlier ones, so this loop ends: at a granted lease, or at a reason
 * that names no lease. */
static const cJSON *find_obstacle(const cJSON *status, const cJSON *request) {
    const cJSON *waiting = json_get(status, "waiting"), *lease = NULL;

    for (int n = cJSON_GetArraySize(waiting); n > 0 && request && !lease; n--) {
        const char *behind = json_get_string(request, "behind", "");
        lease = find_id(json_get(status, "leases"), behind);
        request = find_id(waiting, behind);
    }
    return lease;
}

static void add_once(cJSON *rows, const cJSON *row) {
    if (row && !find_id(rows, json_get_string(row, "id", "")))
        json_set(rows, NULL, cJSON_Duplicate(row, true));
}

/* The part of the status that bears on `name`, or with NULL on every request. */
static cJSON *explain(const cJSON *status, const char *name) {
    cJSON *answer = cJSON_CreateObject();
    cJSON *waiting = json_set_array(answer, "waiting"), *leases = json_set_array(answer, "leases");
    const cJSON *row;

    cJSON_ArrayForEach(row, json_get(status, "waiting"))
        if (is_named(row, name)) {
            json_set(waiting, NULL, cJSON_Duplicate(row, true));
            if (name || !find_id(json_get(status, "waiting"), json_get_string(row, "behind", "")))
                add_once(leases, find_obstacle(status, row));
        }
    cJSON_ArrayForEach(row, json_get(status, "leases"))
        if (name ? is_named(row, name) : streq(json_get_string(row, "state", ""), "stuck"))
            add_once(leases, row);
    return answer;
}

static void view_doubts(const struct terminal *terminal, struct buffer *out, const cJSON *status) {
    const cJSON *card;

    cJSON_ArrayForEach(card, json_get(status, "gpus")) {
        _cleanup_buffer_ struct buffer advice = {0};

        if (json_get_bool(card, "scheduled"))
            view_doubt_advice(&advice, card, json_get_u64(status, "doubt_max", 0));
        if (advice.size > 0) {
            buffer_putc(out, '\n');
            terminal_paragraph(terminal, out, STYLE_PLAIN, buffer_string(&advice), 0);
        }
    }
}

struct search {
    const char *name;
    cJSON *found; /* the newest so far */
};

static int keep_if_named(const cJSON *row, void *userdata) {
    struct search *search = userdata;

    if (streq(json_get_string(row, "lease", ""), search->name) ||
        streq(json_get_string(row, "engine", ""), search->name)) {
        cJSON_Delete(search->found);
        search->found = cJSON_Duplicate(row, true);
    }
    return 0;
}

/* A request that was never granted may be only in the events, which also have a refusal's reason.
 */
static int find_finished(const char *socket_option, const char *name, cJSON *answer) {
    _cleanup_free_ char *path = broker_socket_path(socket_option);
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    _cleanup_history_files_ struct history_files files = {0};
    struct search record = {name, NULL}, event = {name, NULL};
    uint64_t since = 0;

    int status =
        history_files_open(&files, path) ?: history_files_read(&files, keep_if_named, &record);
    if (status == 0 && path && events_ask(&query, path, since, false, NULL) >= 0)
        status = events_read(&query, &since, keep_if_named, &event);
    if (record.found)
        json_set(answer, "finished", record.found);
    if (event.found)
        json_set(answer, "last_event", event.found);
    return status;
}

static void view_finished(const struct terminal *terminal, struct buffer *out,
                          const cJSON *answer) {
    const cJSON *record = json_get(answer, "finished"), *event = json_get(answer, "last_event");
    _cleanup_buffer_ struct buffer line = {0};

    if (record) {
        terminal_paragraph(terminal, out, STYLE_BOLD, "Finished", 0);
        history_record_layout.heading(out);
        history_record_layout.row(out, record);
        terminal_paragraph(terminal, out, STYLE_PLAIN, json_get_string(record, "reason", ""), 2);
    }
    if (event) {
        view_event(&line, event);
        terminal_paragraph(terminal, out, STYLE_BOLD, "Last event", 0);
        terminal_paragraph(terminal, out, STYLE_PLAIN, buffer_string(&line), 2);
    }
}

/* For a submitted job that the broker does not know. */
static int print_job(const struct terminal *terminal, const struct entry *job, bool json) {
    _cleanup_json_ cJSON *answer = explain(NULL, NULL);
    _cleanup_buffer_ struct buffer text = {0};

    json_set(answer, "job", entry_to_json(job));
    view_entry_heading(&text);
    view_entry(terminal, &text, job);
    return json ? print_json(answer) : print_text(&text);
}

int verb_why(int argc, char **argv) {
    _cleanup_close_ int spool_fd = spool_open(false, NULL);
    _cleanup_entry_ struct entry job = ENTRY_INIT;
    _cleanup_json_ cJSON *status = NULL, *answer = NULL;
    _cleanup_buffer_ struct buffer text = {0};
    struct terminal terminal = terminal_detect(STDOUT_FILENO);
    struct client_options options = {0};
    const struct command_line command = {
        .name = "berthctl why",
        .operands = "[NAME|ID]",
        .description =
            "Say why a request waits, and show the lease that is in its way. With no "
            "name, do so for the whole queue. For a lease that has finished, say how it ended.",
        .examples = "berthctl why\nberthctl why train-8",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
    };

    int r = options_parse_at_most_one(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    const char *name = argv[0];
    if (name && spool_fd >= 0 && entry_open_named(&job, spool_fd, name, NULL) >= 0) {
        if (entry_state(&job) != ENTRY_QUEUED && entry_state(&job) != ENTRY_RUNNING)
            return print_job(&terminal, &job, options.json);
        name = job.progress.lease;
        options.socket = job.submission.socket_path;
    }
    r = broker_status(options.socket, &status);
    if (r != 0)
        return r;

    answer = explain(status, name);
    view_section(&terminal, &text, "Waiting", json_get(answer, "waiting"), view_request);
    view_section(&terminal, &text, "Holding", json_get(answer, "leases"), view_lease);
    if (text.size == 0 && name) {
        r = find_finished(options.socket, name, answer);
        if (r != 0)
            return r;
        view_finished(&terminal, &text, answer);
    }
    if (text.size == 0 && name) {
        log_error("no lease or request is named \"%s\", now or in the history", name);
        return EXIT_FAILURE;
    }
    if (options.json)
        return print_json(answer);
    if (text.size == 0)
        buffer_puts(&text, "Nothing is waiting.\n");
    view_doubts(&terminal, &text, status);
    return print_text(&text);
}
