#include "cli/spool/view.h"

#include <inttypes.h>

#include "cli/view/history.h"
#include "client/lease/request.h"
#include "common/text.h"

#define ROW_FORMAT "%5s  %-17s %4s  %-11s %7s  "
#define ROW_COLUMNS 52
#define COMMAND_COLUMNS_MIN 20
#define REASON_INDENT 7

static void append_command(struct buffer *out, const struct entry *entry) {
    for (char **word = entry->submission.job; *word; word++) {
        if (word != entry->submission.job)
            buffer_putc(out, ' ');
        shell_quote(out, *word);
    }
}

void entry_explain(struct buffer *out, const struct entry *entry) {
    enum entry_state state = entry_state(entry);

    if (state == ENTRY_UNQUEUED)
        buffer_puts(out, "its berthctl is gone; berthctl submit --resume queues it again");
    else if (state == ENTRY_INTERRUPTED && !*entry->progress.reason)
        buffer_puts(out, "its berthctl went away while it ran, as in a reboot");
    else if (state == ENTRY_BLOCKED)
        for (char **id = entry->submission.after; *id; id++)
            buffer_printf(out, "%s %s", id == entry->submission.after ? "after job" : ",", *id);
    else
        buffer_puts(out, entry->progress.reason);
}

static void set_time(cJSON *json, const char *key, usec_t usec) {
    json_set_string(json, key, usec > 0 ? FORMAT_TIMESTAMP(usec) : NULL);
}

cJSON *entry_to_json(const struct entry *entry) {
    const struct entry_progress *progress = &entry->progress;
    _cleanup_buffer_ struct buffer command = {0}, reason = {0};
    cJSON *json = cJSON_CreateObject();
    uint64_t dependency;

    append_command(&command, entry);
    entry_explain(&reason, entry);
    json_set_u64(json, "id", entry->id);
    json_set_string(json, "name", entry->submission.name);
    json_set_string(json, "state", entry_state_to_string(entry_state(entry)));
    json_set_u64(json, "exit_status",
                 progress->exit_status < 0 ? UINT64_MAX : (uint64_t)progress->exit_status);
    json_set_string(json, "reason", reason.size > 0 ? reason.data : NULL);
    json_set_string(json, "lease", *progress->lease ? progress->lease : NULL);
    json_set_string(json, "command", command.data);
    json_set_string(json, "folder", entry->submission.folder);
    set_time(json, "submitted_at", progress->submitted_usec);
    set_time(json, "started_at", progress->started_usec);
    set_time(json, "ended_at", progress->ended_usec);

    cJSON *after = json_set_array(json, "after");
    for (char **id = entry->submission.after; *id; id++)
        if (parse_u64(*id, &dependency) >= 0)
            json_set_u64(after, NULL, dependency);
    return json;
}

void view_entry_heading(struct buffer *out) {
    buffer_printf(out, ROW_FORMAT "COMMAND\n", "ID", "STATE", "EXIT", "SUBMITTED", "RAN");
}

void view_entry(const struct terminal *terminal, struct buffer *out, const struct entry *entry) {
    const struct entry_progress *progress = &entry->progress;
    _cleanup_buffer_ struct buffer command = {0}, reason = {0};
    char id[FORMAT_MAX], status[FORMAT_MAX] = "-", submitted[FORMAT_MAX], ran[FORMAT_MAX] = "-";
    enum entry_state state = entry_state(entry);

    (void)snprintf(id, sizeof(id), "%" PRIu64, entry->id);
    if (progress->exit_status >= 0)
        (void)snprintf(status, sizeof(status), "%d", progress->exit_status);
    if (state == ENTRY_RUNNING || progress->exit_status >= 0)
        (void)format_duration(ran, saturating_sub(progress->ended_usec ?: now_usec(CLOCK_REALTIME),
                                                  progress->started_usec));
    buffer_printf(out, ROW_FORMAT, id, entry_state_to_string(state), status,
                  view_local_time(submitted, FORMAT_TIMESTAMP(progress->submitted_usec)), ran);

    append_command(&command, entry);
    (void)terminal_text(terminal, out, STYLE_PLAIN, buffer_string(&command),
                        MAX(terminal->columns, ROW_COLUMNS + COMMAND_COLUMNS_MIN) - ROW_COLUMNS);
    buffer_putc(out, '\n');
    entry_explain(&reason, entry);
    terminal_paragraph(terminal, out, STYLE_PLAIN, buffer_string(&reason), REASON_INDENT);
}
