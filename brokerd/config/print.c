#include "brokerd/config/print.h"

#include <inttypes.h>

#include "brokerd/config/settings.h"
#include "brokerd/config/values.h"
#include "common/text.h"

static void append_string(struct buffer *out, const char *text, const char *needing_quotes) {
    const char *quote = !strpbrk(text, needing_quotes) ? "" : strchr(text, '"') ? "'" : "\"";

    buffer_puts(out, quote);
    text_append_printable(out, text);
    buffer_puts(out, quote);
}

/* Brackets keep the file's reader from taking the first item's quotes for the whole value's. */
static void append_list(struct buffer *out, const char *list, const char *needing_quotes) {
    _cleanup_free_ char *copy = strdup(list);
    bool bracketed = strpbrk(list, needing_quotes);
    const char *separator = "";

    out->failed |= !copy;
    buffer_puts(out, bracketed ? "[" : "");
    for (char *rest = copy, *item; rest && (item = strsep(&rest, ",")); separator = ", ") {
        buffer_puts(out, separator);
        append_string(out, item, needing_quotes);
    }
    buffer_puts(out, bracketed ? "]" : "");
}

static void append_duration(struct buffer *out, usec_t usec) {
    if (usec == USEC_INFINITY)
        buffer_puts(out, "forever");
    else if (usec > 0 && usec % USEC_PER_HOUR == 0)
        buffer_printf(out, "%" PRIu64 "h", usec / USEC_PER_HOUR);
    else if (usec > 0 && usec % USEC_PER_MINUTE == 0)
        buffer_printf(out, "%" PRIu64 "m", usec / USEC_PER_MINUTE);
    else if (usec % USEC_PER_SEC == 0)
        buffer_printf(out, "%" PRIu64 "s", usec / USEC_PER_SEC);
    else
        buffer_printf(out, "%.15gms", (double)usec / USEC_PER_MSEC);
}

static void append_size(struct buffer *out, uint64_t bytes) {
    if (bytes % MIB == 0)
        buffer_printf(out, "%" PRIu64, bytes / MIB);
    else
        buffer_printf(out, "%" PRIu64 "B", bytes);
}

/* What an unset string stands for. */
static const char *unset_value(const struct option_spec *spec) {
    if (spec->parse == setting_address)
        return "off";
    return spec->parse == setting_gpus ? "auto" : "";
}

static void append_value(struct buffer *out, const struct option_spec *spec, const void *member) {
    option_parser *parse = spec->parse;

    if (setting_is_string(spec) || parse == option_keyword) {
        const char *text = *(const char *const *)member;

        if (!text)
            buffer_puts(out, unset_value(spec));
        else if (setting_is_list(spec))
            append_list(out, text, parse == setting_process_names ? " :;|#'[](){}" : " ;|#'");
        else
            append_string(out, text, " #;\"'");
    } else if (parse == option_choice)
        buffer_puts(out, spec->choices[*(const int *)member]);
    else if (parse == option_mib)
        append_size(out, *(const uint64_t *)member);
    else if (parse == option_duration || parse == setting_poll || parse == setting_limit)
        append_duration(out, *(const usec_t *)member);
    else if (parse == setting_percent)
        buffer_printf(out, "%.15g", *(const double *)member);
    else if (parse == setting_oom_score)
        buffer_printf(out, "%u", *(const unsigned *)member);
}

int config_print(struct config *config, FILE *file) {
    struct option_group groups[N_SETTING_GROUPS + 1];
    _cleanup_buffer_ struct buffer out = {0};

    settings_groups(config, groups);
    for (const struct option_group *group = groups; group->specs; group++) {
        buffer_printf(&out, "%s# %s\n", group == groups ? "" : "\n", group->title);
        for (const struct option_spec *spec = group->specs; spec->name; spec++) {
            _cleanup_buffer_ struct buffer value = {0};

            append_value(&value, spec, (const char *)config + spec->offset);
            out.failed |= value.failed;

            /* A keyword cannot be set to nothing, so one that is unset is shown as a comment. */
            buffer_printf(&out, "%s%s =%s%s\n", value.size == 0 && spec->choices ? "#" : "",
                          spec->name, value.size > 0 ? " " : "", buffer_string(&value));
        }
    }
    if (out.failed)
        return log_oom();
    return fputs(buffer_string(&out), file) < 0 || fflush(file) != 0
               ? log_error_errno(errno, "cannot print the settings: %m")
               : 0;
}
