#include "brokerd/config/file.h"

#include <ctype.h>
#include <ini.h>
#include <strings.h>

#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"

#define SECTION "berthd"
#define CONFIG_SIZE_MAX MIB
#define CONFIG_LINE_MAX 8192 /* room for the longest path */

struct parser {
    const char *path;
    const struct option_group *groups;
    const char *unread;
    unsigned line;
    bool failed;
};

static void report(struct parser *parser, const char *message) {
    log_error("%s:%u: %s", parser->path, parser->line, message);
    parser->failed = true;
}

/* inih's line source. It counts the lines, since inih tells its handler no line number. */
static char *next_line(char *line, int capacity, void *userdata) {
    struct parser *parser = userdata;
    const char *start = parser->unread;

    if (!*start)
        return NULL;

    size_t size = strcspn(start, "\r\n");
    parser->unread = startswith(start + size, "\r\n") ?: start + size + (start[size] != '\0');
    parser->line++;

    if (size + 1 >= (size_t)capacity) {
        report(parser, "the line is too long");
        size = 0;
    }
    (void)snprintf(line, (size_t)capacity, "%.*s\n", (int)size, start);
    return line;
}

static bool starts_comment(char c) {
    return c == '#' || c == ';';
}

/* Takes the quotes and any trailing comment off a value, in place. */
static int unwrap_value(char *value, char **ret, struct error *error) {
    if (*value != '"' && *value != '\'') {
        for (char *c = value; *c; c++)
            if (starts_comment(*c) && (c == value || isspace((unsigned char)c[-1]))) {
                *c = '\0';
                break;
            }
        *ret = text_strip(value);
        return 0;
    }

    char *closing = strchr(value + 1, *value);
    if (!closing)
        return error_set(error, EINVAL, "the quote is never closed");

    const char *rest = text_strip(closing + 1);
    if (*rest && !starts_comment(*rest))
        return error_set(error, EINVAL, "only a comment may follow the closing quote");

    *closing = '\0';
    *ret = value + 1;
    return 0;
}

/* "Headroom_MiB" and "--headroom-mib" are both headroom-mib. */
static void normalize_key(char *key) {
    size_t n_dashes = strspn(key, "-");

    memmove(key, key + n_dashes, strlen(key + n_dashes) + 1);
    for (char *c = key; *c; c++)
        *c = (char)(*c == '_' || *c == ' ' ? '-' : tolower((unsigned char)*c));
}

static int apply(const struct option_group *groups, const char *typed_key, const char *typed_value,
                 struct error *error) {
    _cleanup_free_ char *key = strdup(typed_key), *copy = strdup(typed_value);
    char *value;

    if (!key || !copy)
        return error_oom(error);
    normalize_key(key);

    struct spelling spelling = {.typed = key};
    for (const struct option_group *group = groups; group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++) {
            spelling_offer(&spelling, spec->name);
            if (!streq(spec->name, key))
                continue;

            int r = unwrap_value(copy, &value, error);
            if (r >= 0)
                r = spec->parse(spec, value, (char *)group->target + spec->offset, error);
            return r < 0 ? error_set(error, r, "%s: %s", key, error->message) : 0;
        }
    return error_set(error, EINVAL, "unknown setting \"%s\"; did you mean \"%s\"?", typed_key,
                     spelling.nearest);
}

static int on_setting(void *userdata, const char *section, const char *key, const char *value) {
    struct parser *parser = userdata;
    struct error error;
    char name[64];
    int r;

    TEXT_COPY(name, section);
    if (*name && strcasecmp(text_strip(name), SECTION) != 0)
        r = error_set(&error, EINVAL, "unknown section [%s]; did you mean [" SECTION "]?", section);
    else
        r = apply(parser->groups, key, value, &error);
    if (r < 0)
        report(parser, error.message);

    /* Always success, so that what inih returns is a line that it could not split. */
    return 1;
}

int config_file_read(const char *path, const struct option_group *groups) {
    _cleanup_buffer_ struct buffer text = {0};

    int r = read_file(AT_FDCWD, path, CONFIG_SIZE_MAX, &text);
    if (r < 0)
        return log_error_errno(r, "cannot read %s: %m", path);
    if (strlen(text.data) != text.size)
        return log_error_errno(EBADMSG, "%s is not plain text; save it as UTF-8", path);

    /* An indented line is a setting, not a continuation, and a comment cannot start in quotes. */
    ini_allow_multiline = false;
    ini_allow_inline_comments = false;
    ini_max_line = CONFIG_LINE_MAX;

    struct parser parser = {.path = path, .groups = groups, .unread = text.data};
    r = ini_parse_stream(next_line, &parser, on_setting, &parser);
    if (r < 0)
        return log_oom();
    if (r > 0) {
        parser.line = (unsigned)r;
        report(&parser, "expected \"setting = value\"");
    }
    return parser.failed ? -EBADMSG : 0;
}
