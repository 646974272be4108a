#include "gateway/catalog/config.h"

#include <libgen.h>
#include <strings.h>

#include "client/lease/options.h"
#include "common/hub-name.h"
#include "common/ini.h"
#include "common/path.h"
#include "common/text.h"

#define NAME_MAX_BYTES 200 /* a lease's name has room for this and the gateway's */

static int parse_text(_unused_ const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    char **text = member;

    if (!*value)
        return error_set(error, EINVAL, "the value is empty");
    if (*text)
        return error_set(error, EINVAL, "this section has one already");
    return path_expand(value, text, error);
}

static int parse_path_of_url(const struct option_spec *spec, const char *value, void *member,
                             struct error *error) {
    if (*value != '/' || strchr(value, ' '))
        return error_set(error, EINVAL, "expected a path such as /health");
    return parse_text(spec, value, member, error);
}

static int parse_aliases(_unused_ const struct option_spec *spec, const char *value, void *member,
                         struct error *error) {
    if (strpbrk(value, "[]\"'"))
        return error_set(error, EINVAL,
                         "expected names between commas, with no brackets or quotes");

    for (size_t size; *(value += strspn(value, ", \t")); value += size) {
        size = strcspn(value, ", \t");
        if (words_take(member, strndup(value, size)) < 0)
            return error_oom(error);
    }
    return 0;
}

/* These two take the value as it was typed, since their quotes are a shell's. */

static int parse_command(struct words *command, const char *value, struct error *error) {
    if (command->count > 0)
        return error_set(error, EINVAL, "this section has one already");

    int r = words_split(command, value, error);
    if (r < 0)
        return r;
    if (command->count == 0)
        return error_set(error, EINVAL, "the value is empty");
    if (command->count == 1 && strstr(command->items[0], "${PORT}"))
        return error_set(error, EINVAL, "the quotes make this one word; take them off");
    if (command->items[0][strcspn(command->items[0], "=/")] == '=')
        return error_set(error, EINVAL, "put variables in the setting env");
    return 0;
}

static int parse_environment(struct words *environment, const char *value, struct error *error) {
    int r = words_split(environment, value, error);

    for (size_t i = 0; r >= 0 && i < environment->count; i++)
        if (!strchr(environment->items[i], '=') || environment->items[i][0] == '=')
            r = error_set(error, EINVAL, "expected NAME=VALUE, not \"%s\"", environment->items[i]);
    return r;
}

/* Has the command line's option of the same name parse the value, so that both take the same. */
static int parse_as_option(const struct option_spec *spec, const char *value, void *member,
                           struct error *error) {
    const struct option_spec *option =
        option_find(model_option_specs, spec->name) ?: option_find(lease_option_specs, spec->name);

    return option->parse(option, value, member, error);
}

#define MEMBER(name) offsetof(struct model_entry, name)

static const struct option_spec settings[] = {
    {"model", "FILE", parse_text, MEMBER(model)},
    {"command", "WORDS"}, /* this and the next are here for the suggestions after a typo */
    {"env", "WORDS"},
    {"aliases", "NAMES", parse_aliases, MEMBER(aliases)},
    {"device", "D", parse_as_option, MEMBER(device)},
    {"context", "N", parse_as_option, MEMBER(context)},
    {"priority", "P", parse_as_option, MEMBER(priority)},
    {"parallel", "N", option_unsigned, MEMBER(parallel)},
    {"speculate", "HOW", parse_as_option, MEMBER(speculate)},
    {"ready", "PATH", parse_path_of_url, MEMBER(ready_path)},
    {"start-timeout", "T", option_duration, MEMBER(start_timeout_usec)},
    {"idle", "T", option_duration, MEMBER(idle_usec)},
    {"keep", "BOOL", option_bool, MEMBER(keep)},
    {"min-turn", "T", option_duration, MEMBER(min_turn_usec)},
    {"vram-mib", "N", option_mib, MEMBER(vram_bytes)},
    {"host-mib", "N", option_mib, MEMBER(host_bytes)},
    {0},
};

struct config_reader {
    struct ini_reader ini;
    char *folder; /* the file's, which relative paths start from */
    struct entry_list entries;
    struct model_entry *section; /* not yet among the entries */
    unsigned section_line;
};

static void config_reader_done(struct config_reader *reader) {
    ini_done(&reader->ini);
    free(reader->folder);
    entry_list_done(&reader->entries);
    model_entry_unref(reader->section);
}

static int check_name_is_free(const struct config_reader *reader, const char *name,
                              struct error *error) {
    const struct model_entry *other = entry_list_find(&reader->entries, name);

    return other ? error_set(error, EEXIST, "\"%s\" is already a name of [%s]", name, other->name)
                 : 0;
}

/* A file that is missing is no mistake in the settings, because its disk may be mounted later. */
static int locate_model(const struct config_reader *reader, struct error *error) {
    struct model_entry *entry = reader->section;
    _cleanup_free_ char *path = entry->model[0] == '/'
                                    ? strdup(entry->model)
                                    : text_format("%s/%s", reader->folder, entry->model);

    if (!path)
        return error_oom(error);
    if (access(path, F_OK) < 0) {
        if (hub_is_name(entry->model))
            return 0;
        log_warning("%s:%u: %s: %m", reader->ini.path, reader->ini.line, path);
    }
    free(entry->model);
    entry->model = TAKE_PTR(path);
    return 0;
}

static int apply_setting(struct config_reader *reader, const struct ini_entry *line,
                         struct error *error) {
    struct model_entry *entry = reader->section;
    const char *key = line->key + strspn(line->key, "-");
    int r;

    if (!entry)
        return error_set(error, EINVAL, "\"%s\" comes before the first [NAME]", line->key);

    if (strcasecmp(key, "command") == 0 || strcasecmp(key, "env") == 0) {
        r = strcasecmp(key, "env") == 0 ? parse_environment(&entry->environment, line->value, error)
                                        : parse_command(&entry->command, line->value, error);
        if (r < 0)
            return error_set(error, r, "%s: %s", key, error->message);
    } else {
        r = ini_apply(line, (const struct option_group[]){{NULL, settings, entry}, {0}}, error);
    }

    entry->has_idle |= strcasecmp(key, "idle") == 0;
    if (r >= 0 && strcasecmp(key, "model") == 0)
        r = locate_model(reader, error);
    for (size_t i = 0; r >= 0 && strcasecmp(key, "aliases") == 0 && i < entry->aliases.count; i++)
        r = check_name_is_free(reader, entry->aliases.items[i], error);
    if (r >= 0 && entry->model && entry->command.count > 0)
        return error_set(error, EINVAL, "[%s] has both a model and a command", entry->name);
    return r;
}

static int end_section(struct config_reader *reader, struct error *error) {
    struct model_entry *entry = reader->section;

    if (!entry)
        return 0;
    if (!entry->model && entry->command.count == 0) {
        reader->ini.line = reader->section_line;
        return error_set(error, EINVAL, "[%s] needs a model or a command", entry->name);
    }
    if (entry->model && entry->environment.count > 0)
        log_warning("%s:%u: env does not reach the worker, which gets its settings from the broker",
                    reader->ini.path, reader->section_line);

    entry->folder = strdup(reader->folder);
    if (!entry->folder || entry_list_take(&reader->entries, TAKE_PTR(reader->section)) < 0)
        return error_oom(error);
    return 0;
}

static int begin_section(struct config_reader *reader, const char *name, struct error *error) {
    int r = end_section(reader, error) ?: check_name_is_free(reader, name, error);
    if (r < 0)
        return r;
    if (!*name || strlen(name) > NAME_MAX_BYTES || !streq(name, PRINTABLE(name)))
        return error_set(error, EINVAL, "a model's name is 1 to %d bytes of printable text",
                         NAME_MAX_BYTES);

    reader->section_line = reader->ini.line;
    reader->section = model_entry_new(name, NULL);
    return reader->section ? 0 : error_oom(error);
}

int model_config_read(const char *path, struct entry_list *ret, struct error *error) {
    _cleanup_(config_reader_done) struct config_reader reader = {0};
    struct ini_entry line;

    int r = ini_open(&reader.ini, path, error);
    if (r < 0)
        return r;

    _cleanup_free_ char *copy = strdup(path);
    reader.folder = copy ? realpath(dirname(copy), NULL) : NULL;
    if (!reader.folder)
        return error_set(error, errno, "%s: %m", path);

    while (r >= 0 && (r = ini_next(&reader.ini, &line, error)) > 0)
        r = line.key ? apply_setting(&reader, &line, error)
                     : begin_section(&reader, line.section, error);
    if (r < 0 || end_section(&reader, error) < 0)
        return ini_locate_error(&reader.ini, error);

    /* An editor empties a file before it writes it again, and that must unload nothing. */
    if (reader.entries.count == 0)
        return error_set(error, ENODATA, "%s names no model", path);
    *ret = TAKE_VALUE(reader.entries, (struct entry_list){0});
    return 0;
}
