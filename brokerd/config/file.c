#include "brokerd/config/file.h"

#include <strings.h>

#include "common/ini.h"

#define SECTION "berthd"

static int apply(const struct ini_entry *entry, const struct option_group *groups,
                 struct error *error) {
    if (!entry->key)
        return 0;
    if (*entry->section && strcasecmp(entry->section, SECTION) != 0)
        return error_set(error, EINVAL, "unknown section [%s]; did you mean [" SECTION "]?",
                         entry->section);
    return ini_apply(entry, groups, error);
}

int config_file_read(const char *path, const struct option_group *groups) {
    _cleanup_(ini_done) struct ini_reader reader = {0};
    struct ini_entry entry;
    struct error error;
    int result = 0;

    int r = ini_open(&reader, path, &error);
    if (r < 0)
        return log_error_errno(r, "%s", error.message);

    while ((r = ini_next(&reader, &entry, &error)) != 0)
        if (r < 0 || apply(&entry, groups, &error) < 0) {
            result = ini_locate_error(&reader, &error);
            log_error("%s", error.message);
        }
    return result;
}

unsigned config_file_find(const char *path, const char *name) {
    const char *value;
    const struct option_spec specs[] = {{name, "", option_string}, {0}};
    const struct option_group groups[] = {{NULL, specs, (void *)&value}, {0}};
    _cleanup_(ini_done) struct ini_reader reader = {0};
    struct ini_entry entry;
    struct error error;
    unsigned line = 0;

    if (ini_open(&reader, path, &error) < 0)
        return 0;
    while (ini_next(&reader, &entry, &error) > 0)
        if (entry.key && ini_apply(&entry, groups, &error) >= 0)
            line = reader.line;
    return line;
}
