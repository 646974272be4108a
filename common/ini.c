#include "common/ini.h"

#include <ctype.h>

#include "common/fileio.h"
#include "common/text.h"
#include "common/units.h"

#define FILE_SIZE_MAX MIB
#define LINE_SIZE_MAX 8190 /* room for the longest path */

int ini_open(struct ini_reader *reader, const char *path, struct error *error) {
    *reader = (struct ini_reader){.path = path, .section = ""};

    int r = read_file(AT_FDCWD, path, FILE_SIZE_MAX, &reader->text);
    if (r < 0)
        return error_set(error, r, "cannot read %s: %m", path);
    if (strlen(reader->text.data) != reader->text.size)
        return error_set(error, EBADMSG, "%s is not plain text; save it as UTF-8", path);

    reader->unread = reader->text.data;
    if (startswith(reader->unread, UTF8_BYTE_ORDER_MARK))
        reader->unread += strlen(UTF8_BYTE_ORDER_MARK);
    return 0;
}

void ini_done(struct ini_reader *reader) {
    buffer_done(&reader->text);
}

static bool starts_comment(char c) {
    return c == '#' || c == ';';
}

/* Cuts the next line out of the text, in place. */
static char *take_line(struct ini_reader *reader) {
    char *line = reader->unread, *end = line + strcspn(line, "\r\n");

    reader->unread = startswith(end, "\r\n") ? end + 2 : end + (*end != '\0');
    reader->line++;
    *end = '\0';
    return line;
}

static int parse_line(struct ini_reader *reader, char *line, struct ini_entry *ret,
                      struct error *error) {
    bool is_heading = *line == '[';
    char *separator = strpbrk(line, is_heading ? "]" : "=:");

    if (!separator)
        return error_set(error, EBADMSG, "expected \"%s\"",
                         is_heading ? "[section]" : "setting = value");
    *separator = '\0';

    if (is_heading) {
        reader->section = text_strip(line + 1);
        *ret = (struct ini_entry){.section = reader->section};
    } else {
        *ret = (struct ini_entry){reader->section, text_strip(line), text_strip(separator + 1)};
    }
    return 1;
}

int ini_next(struct ini_reader *reader, struct ini_entry *ret, struct error *error) {
    while (*reader->unread) {
        char *line = take_line(reader);

        if (strlen(line) > LINE_SIZE_MAX)
            return error_set(error, EBADMSG, "the line is too long");
        text_plain_spaces(line, strcspn(line, "\"'"));
        line = text_strip(line);
        if (*line && !starts_comment(*line))
            return parse_line(reader, line, ret, error);
    }
    return 0;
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

int ini_apply(const struct ini_entry *entry, const struct option_group *groups,
              struct error *error) {
    _cleanup_free_ char *key = strdup(entry->key), *copy = strdup(entry->value);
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
    return error_set(error, EINVAL, "unknown setting \"%s\"; did you mean \"%s\"?", entry->key,
                     spelling.nearest);
}

int ini_locate_error(const struct ini_reader *reader, struct error *error) {
    return error_set(error, EBADMSG, "%s:%u: %s", reader->path, reader->line, error->message);
}
