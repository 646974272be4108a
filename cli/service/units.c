#include "cli/service/units.h"

#include <ctype.h>

#include "common/embed.h"
#include "common/socket.h"
#include "common/text.h"

EMBED_TEXT(system_service, "contrib/systemd/system/berthd.service.in");
EMBED_TEXT(system_socket, "contrib/systemd/system/berthd.socket.in");
EMBED_TEXT(worker_service, "contrib/systemd/system/berth-worker@.service.in");
EMBED_TEXT(worker_socket, "contrib/systemd/system/berth-worker.socket.in");
EMBED_TEXT(user_service, "contrib/systemd/user/berthd.service.in");
EMBED_TEXT(user_socket, "contrib/systemd/user/berthd.socket.in");
EMBED_TEXT(gateway_service, "contrib/systemd/berth-gateway.service.in");

const struct unit_template *gateway_unit_templates(void) {
    static const struct unit_template units[] = {{GATEWAY_UNIT, gateway_service}, {0}};

    return units;
}

const struct unit_template *unit_templates(bool system) {
    static const struct unit_template system_units[] = {
        {"berthd.service", system_service},
        {"berthd.socket", system_socket},
        {"berth-worker@.service", worker_service},
        {"berth-worker.socket", worker_socket},
        {0},
    };
    static const struct unit_template user_units[] = {
        {"berthd.service", user_service},
        {"berthd.socket", user_socket},
        {0},
    };

    return system ? system_units : user_units;
}

static bool needs_quotes(const char *word) {
    for (const char *c = word; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-_./:,=+", *c))
            return true;
    return !*word;
}

/* One word of a command line, by the rules of systemd.service(5). */
static void append_word(struct buffer *out, const char *word, const char *doubled) {
    const char *quote = needs_quotes(word) ? "\"" : "";

    buffer_puts(out, quote);
    for (const char *c = word; *c; c++)
        if (strchr(doubled, *c))
            buffer_printf(out, "%c%c", *c, *c);
        else if (*c == '"' || *c == '\\' || iscntrl((unsigned char)*c))
            buffer_printf(out, "\\x%02x", *c);
        else
            buffer_putc(out, *c);
    buffer_puts(out, quote);
}

/* systemd expands no variable in a program's path, so a $ stays single there. */
static void append_program(struct buffer *out, const char *directory, const char *name) {
    _cleanup_free_ char *path = text_format("%s/%s", directory, name);

    out->failed |= !path;
    append_word(out, path ?: "", "%");
}

static void append_argument(struct buffer *out, const char *word) {
    buffer_putc(out, ' ');
    append_word(out, word, "%$");
}

/* A plain setting has no quoting, but does have specifiers. */
static void append_value(struct buffer *out, const char *value) {
    for (const char *c = PRINTABLE(value); *c; c++) {
        if (*c == '%')
            buffer_putc(out, '%');
        buffer_putc(out, *c);
    }
}

/* The gateway runs its user's commands and reads that user's models. So it runs as whoever called
 * sudo, and with the variables by which the installing shell finds both. */
static void append_account(struct buffer *out, bool system) {
    static const char *const names[] = {"PATH", "HF_HOME", "HF_HUB_CACHE", "BERTH_SOCKET"};

    if (system) {
        buffer_puts(out, "User=");
        append_value(out, isempty(getenv("SUDO_USER")) ? "root" : getenv("SUDO_USER"));
        buffer_putc(out, '\n');
    }
    buffer_puts(out, "Environment=");
    for (size_t i = 0; i < ELEMENTSOF(names); i++) {
        if (isempty(getenv(names[i])))
            continue;

        _cleanup_free_ char *assignment = text_format("%s=%s", names[i], getenv(names[i]));
        out->failed |= !assignment;
        buffer_puts(out, i > 0 ? " " : "");
        append_word(out, assignment ?: "", "%");
    }
}

/* Returns what follows the placeholder, or NULL if `text` does not start with one. */
static const char *expand(struct buffer *out, const char *text,
                          const struct unit_settings *settings) {
    if (startswith(text, "@BERTHD@"))
        append_program(out, settings->programs, "berthd");
    else if (startswith(text, "@WORKER@"))
        append_program(out, settings->programs, "berth-worker");
    else if (startswith(text, "@BERTHCTL@"))
        append_program(out, settings->programs, "berthctl");
    else if (startswith(text, "@ACCOUNT@"))
        append_account(out, settings->system);
    else if (startswith(text, "@TARGET@"))
        buffer_puts(out, settings->system ? "multi-user.target" : "default.target");
    else if (startswith(text, "@GROUP@"))
        append_value(out, settings->socket_group ?: "berth");
    else if (startswith(text, "@SOCKET@") && settings->socket_path)
        append_value(out, settings->socket_path);
    else if (startswith(text, "@SOCKET@"))
        buffer_puts(out, settings->system ? SOCKET_PATH_SYSTEM : "%t/berth.sock");
    else if (startswith(text, "@FLAGS@"))
        for (char *const *flag = settings->flags; *flag; flag++)
            append_argument(out, *flag);
    else
        return NULL;
    return strchr(text + 1, '@') + 1;
}

void unit_render(struct buffer *out, const struct unit_template *unit,
                 const struct unit_settings *settings) {
    for (const char *text = unit->text; *text;) {
        const char *rest = expand(out, text, settings);
        if (!rest)
            buffer_putc(out, *text);
        text = rest ?: text + 1;
    }
}
