#include "cli/view/history.h"

#include "cli/view/status.h"
#include "common/text.h"

/* Add new columns at the end, because scripts select columns by position. */
static const char *const record_columns[] = {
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
    "exit_status",
    "ended_by",
    NULL,
};

static const char *const total_columns[] = {"user",           "uid",          "leases", "failed",
                                            "waited_seconds", "held_seconds", NULL};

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

void view_csv_heading(struct buffer *out, const struct row_layout *layout) {
    for (const char *const *key = layout->csv_columns; *key; key++)
        buffer_printf(out, "%s%c", *key, key[1] ? ',' : '\n');
}

void view_csv_row(struct buffer *out, const struct row_layout *layout, const cJSON *row) {
    for (const char *const *key = layout->csv_columns; *key; key++) {
        const cJSON *value = json_get(row, *key);

        if (cJSON_IsString(value))
            append_csv_text(out, value->valuestring);
        else if (cJSON_IsNumber(value))
            buffer_printf(out, "%.15g", value->valuedouble);
        buffer_putc(out, key[1] ? ',' : '\n');
    }
}

const char *view_local_time(char out[static FORMAT_MAX], const char *timestamp) {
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

static void record_heading(struct buffer *out) {
    buffer_printf(out, "%-11s %7s %7s %7s %8s %8s  %s\n", "ENDED", "WAITED", "HELD", "RELEASE",
                  "VRAM", "GTT", "LEASE");
}

/* Names come last, so that a long one pushes no column aside. */
static void record_row(struct buffer *out, const cJSON *record) {
    _cleanup_buffer_ struct buffer words = {0};
    const char *outcome = json_get_string(record, "outcome", "freed");
    char ended[FORMAT_MAX];

    buffer_printf(out, "%-11s", view_local_time(ended, json_get_string(record, "ended_at", "")));
    append_duration(out, record, "waited_seconds");
    append_duration(out, record, "held_seconds");
    append_duration(out, record, "release_seconds");
    append_bytes(out, record, "peak");
    append_bytes(out, record, "gtt_peak");

    view_id(&words, json_get_string(record, "lease", "-"), json_get_string(record, "engine", ""));
    buffer_printf(&words, " (%s)", json_get_string(record, "user", "-"));
    if (!streq(outcome, "freed") && !(streq(outcome, "cancelled") && json_get(record, "ended_by")))
        buffer_printf(&words, " %s", outcome);
    if (json_get(record, "ended_by"))
        buffer_printf(&words, " ended by %s", json_get_string(record, "ended_by", ""));
    if (json_get_u64(record, "exit_status", 0) != 0)
        buffer_printf(&words, " exit %ju", (uintmax_t)json_get_u64(record, "exit_status", 0));
    buffer_puts(out, "  ");
    text_append_printable(out, buffer_string(&words));
    buffer_putc(out, '\n');
}

static void total_heading(struct buffer *out) {
    buffer_printf(out, "%7s %7s %7s %7s  %s\n", "LEASES", "FAILED", "WAITED", "HELD", "USER");
}

static void total_row(struct buffer *out, const cJSON *total) {
    buffer_printf(out, "%7.0f %7.0f", json_get_double(total, "leases", 0),
                  json_get_double(total, "failed", 0));
    append_duration(out, total, "waited_seconds");
    append_duration(out, total, "held_seconds");
    buffer_printf(out, "  %s\n", PRINTABLE(json_get_string(total, "user", "-")));
}

const struct row_layout history_record_layout = {record_columns, record_heading, record_row};
const struct row_layout history_total_layout = {total_columns, total_heading, total_row};
