#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"
#include "common/terminal.h"
#include "common/text.h"
#include "common/version.h"

struct history_options {
    struct client_options client;
    bool csv;
    unsigned last;
};

static const struct option_spec history_specs[] = {
    {"csv", NULL, option_bool, offsetof(struct history_options, csv),
     "print CSV that is safe to open in a spreadsheet"},
    {"last", "N", option_unsigned, offsetof(struct history_options, last),
     "only the newest N leases"},
    {0},
};

/* Add new columns at the end, because scripts select columns by position. */
static const char *const csv_columns[] = {
    "ended_at",
    "lease",
    "engine",
    "user",
    "uid",
    "card",
    "priority",
    "outcome",
    "waited_seconds",
    "held_seconds",
    "release_seconds",
    "peak",
    "gtt_peak",
    "host_peak",
    "residual",
    "gtt_residual",
    "command",
};

/* Takes the descriptor. A line that a crash cut short is counted as damaged, and reading goes on.
 */
static int read_records(int fd, cJSON *records, unsigned *n_damaged) {
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;

    _cleanup_fclose_ FILE *file = fdopen(fd, "r");
    if (!file) {
        (void)safe_close(fd);
        return negative_errno();
    }

    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0;) {
        _cleanup_json_ cJSON *record = NULL;

        if (json_parse_object(line, (size_t)size, &record) < 0)
            ++*n_damaged;
        else if (json_get_u64(record, "format", 0) > BERTH_HISTORY_FORMAT)
            return -EPROTONOSUPPORT;
        else
            json_set(records, NULL, TAKE_PTR(record));
    }
    return ferror(file) ? -EIO : 0;
}

/* Returns 0 or an exit status. */
static int fetch_records(const char *socket_option, cJSON *records) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_HISTORY);
    int fds[WIRE_FDS_MAX];
    unsigned n_damaged = 0;
    size_t n_fds = 0;

    int r = broker_ask_for_fds(socket_option, request, fds, &n_fds);
    if (r != 0)
        return r;

    for (size_t i = 0; i < n_fds; i++) {
        int k = read_records(fds[i], records, &n_damaged);
        r = r < 0 ? r : k;
    }
    if (r == -EPROTONOSUPPORT)
        log_error("a newer Berth wrote this history; upgrade berthctl to read it");
    else if (r < 0)
        log_message(LOG_ERR, r, "cannot read the history: %m");
    else if (n_damaged > 0)
        log_warning("skipped %u damaged %s of history", n_damaged,
                    n_damaged == 1 ? "line" : "lines");
    return r < 0 ? EXIT_FAILURE : 0;
}

/* Spreadsheets run a cell that starts like a formula, even in quotes; an apostrophe stops that. */
static void append_csv_text(struct buffer *out, const char *text) {
    _cleanup_buffer_ struct buffer printable = {0};

    text_append_printable(&printable, text);
    const char *c = buffer_string(&printable);
    buffer_puts(out, strspn(c + strspn(c, " "), "=+-@") > 0 ? "\"'" : "\"");
    for (; *c; c++) {
        if (*c == '"')
            buffer_putc(out, '"');
        buffer_putc(out, *c);
    }
    buffer_putc(out, '"');
}

static void append_csv(struct buffer *out, const cJSON *records) {
    const cJSON *record;

    for (size_t i = 0; i < ELEMENTSOF(csv_columns); i++)
        buffer_printf(out, "%s%c", csv_columns[i], i + 1 < ELEMENTSOF(csv_columns) ? ',' : '\n');

    cJSON_ArrayForEach(record, records)
        for (size_t i = 0; i < ELEMENTSOF(csv_columns); i++) {
            const cJSON *value = json_get(record, csv_columns[i]);

            if (cJSON_IsString(value))
                append_csv_text(out, value->valuestring);
            else if (cJSON_IsNumber(value))
                buffer_printf(out, "%.15g", value->valuedouble);
            buffer_putc(out, i + 1 < ELEMENTSOF(csv_columns) ? ',' : '\n');
        }
}

static const char *local_time(char out[static FORMAT_MAX], const char *timestamp) {
    struct tm tm = {0};

    if (timestamp_to_local(timestamp, &tm) < 0)
        return "-";
    return strftime(out, FORMAT_MAX, "%m-%d %H:%M", &tm) > 0 ? out : "-";
}

static void append_duration(struct buffer *out, const cJSON *record, const char *key) {
    usec_t usec = json_get_seconds(record, key, USEC_INFINITY);

    buffer_printf(out, " %7s", usec == USEC_INFINITY ? "-" : FORMAT_DURATION(usec));
}

static void append_bytes(struct buffer *out, const cJSON *record, const char *key) {
    uint64_t bytes = json_get_u64(record, key, BYTES_UNKNOWN);

    buffer_printf(out, " %8s", bytes == BYTES_UNKNOWN ? "-" : FORMAT_BYTES(bytes));
}

/* Names come last, so that a long one pushes no column aside. */
static void append_table(struct buffer *out, const cJSON *records) {
    const cJSON *record;
    char ended[FORMAT_MAX];

    buffer_printf(out, "%-11s %7s %7s %7s %8s %8s  %s\n", "ENDED", "WAITED", "HELD", "RELEASE",
                  "VRAM", "GTT", "LEASE");
    cJSON_ArrayForEach(record, records) {
        const char *outcome = json_get_string(record, "outcome", "freed");

        buffer_printf(out, "%-11s", local_time(ended, json_get_string(record, "ended_at", "")));
        append_duration(out, record, "waited_seconds");
        append_duration(out, record, "held_seconds");
        append_duration(out, record, "release_seconds");
        append_bytes(out, record, "peak");
        append_bytes(out, record, "gtt_peak");
        buffer_printf(out, "  %s (%s)", PRINTABLE(json_get_string(record, "lease", "-")),
                      PRINTABLE(json_get_string(record, "user", "-")));
        if (!streq(outcome, "freed"))
            buffer_printf(out, " %s", PRINTABLE(outcome));
        buffer_putc(out, '\n');
    }
}

int verb_history(int argc, char **argv) {
    struct history_options options = {0};
    const struct command_line command = {
        .name = "berthctl history",
        .description = "List finished leases, oldest first: who, how long each waited and held the "
                       "card, how long its memory took to return, and its peak in each pool.",
        .examples = "berthctl history --last 20\n"
                    "berthctl history --csv > leases.csv",
        .groups = (const struct option_group[]){{NULL, history_specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (options.csv && options.client.json) {
        log_error("choose one of --csv and --json");
        return EXIT_USAGE;
    }

    _cleanup_json_ cJSON *records = cJSON_CreateArray();
    r = fetch_records(options.client.socket, records);
    if (r != 0)
        return r;
    for (int n = cJSON_GetArraySize(records); options.last > 0 && n > (int)options.last; n--)
        cJSON_DeleteItemFromArray(records, 0);

    if (options.client.json)
        return print_json(records);

    _cleanup_buffer_ struct buffer out = {0};
    if (options.csv)
        append_csv(&out, records);
    else
        append_table(&out, records);
    return print_text(&out);
}
