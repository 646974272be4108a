#include "brokerd/config/values.h"

#include <strings.h>

#include "brokerd/config/list.h"
#include "common/http/listener.h"
#include "common/path.h"
#include "common/text.h"
#include "probe/probe.h"

/* Any faster and an idle broker would be a busy one. */
#define POLL_MIN_USEC USEC_PER_MSEC
#define OOM_SCORE_ADJ_MAX 1000

int setting_string(_unused_ const struct option_spec *spec, const char *value, void *member,
                   struct error *error) {
    char **string = (char **)member, *copy = NULL;

    if (!isempty(value) && !(copy = strdup(value)))
        return error_oom(error);
    free(*string);
    *string = copy;
    return 0;
}

int setting_path(const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    _cleanup_free_ char *path = NULL;

    return path_expand(value, &path, error) ?: setting_string(spec, path, member, error);
}

int setting_address(const struct option_spec *spec, const char *value, void *member,
                    struct error *error) {
    static const char *const off[] = {"", "off", "no", "false", "none"};

    for (size_t i = 0; i < ELEMENTSOF(off); i++)
        if (strcasecmp(value, off[i]) == 0)
            return setting_string(spec, NULL, member, error);
    return http_address_check(value, error) ?: setting_string(spec, value, member, error);
}

/* A repeat adds to the list, and an empty one clears it. */
static int extend_list(const char *value, list_item_handler *handler, char **list,
                       struct error *error) {
    _cleanup_buffer_ struct buffer items = {0};

    if (!isempty(value) && !streq(value, "[]"))
        buffer_puts(&items, *list ?: "");

    int r = list_parse(value, handler, &items, error);
    if (r < 0)
        return r;
    return items.failed ? error_oom(error) : setting_string(NULL, items.data, (void *)list, error);
}

static int add_words(char *item, _unused_ bool quoted, struct buffer *out,
                     _unused_ struct error *error) {
    for (char *word; (word = strtok_r(item, " \t", &item));)
        list_add(out, word);
    return 0;
}

int setting_list(_unused_ const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    return extend_list(value, add_words, (char **)member, error);
}

int setting_gpus(const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    struct probe probe;

    return setting_list(spec, value, member, error)
               ?: probe_init(&probe, NULL, GPU_BACKEND_AMD, *(char **)member, error);
}

/* The kernel knows a process by its program's name alone. */
static void add_program(struct buffer *out, const char *name) {
    list_add(out, *name == '/' && basename(name)[0] ? basename(name) : name);
}

/* "Web Content" is one name and "sway Xwayland" is two, so an item without quotes counts as both.
 */
static int add_process_names(char *item, bool quoted, struct buffer *out,
                             _unused_ struct error *error) {
    if (*item != '/' || quoted)
        add_program(out, item);
    for (char *word; !quoted && (word = strtok_r(item, " \t:", &item));)
        if (word[strspn(word, "*?")])
            add_program(out, word);
    return 0;
}

int setting_process_names(_unused_ const struct option_spec *spec, const char *value, void *member,
                          struct error *error) {
    return extend_list(value, add_process_names, (char **)member, error);
}

/* A Host header is compared without its port, and a pattern's brackets would be a set of
 * characters. So http://halo:9477/ becomes halo, and [fe80::1] has its first bracket escaped. */
static int add_host_names(char *item, _unused_ bool quoted, struct buffer *out,
                          struct error *error) {
    for (char *word; (word = strtok_r(item, " \t", &item));) {
        char *name = strstr(word, "://") ? strstr(word, "://") + strlen("://") : word;

        name[strcspn(name, "/")] = '\0';
        char *port = strchr(strrchr(name, ']') ?: name, ':');
        if (port && port[1 + strspn(port + 1, "0123456789")])
            return error_set(error, EINVAL,
                             "%s is no host's name; an IPv6 address needs [brackets]", name);
        if (port)
            *port = '\0';

        _cleanup_free_ char *pattern =
            text_format("%s%s", *name == '[' && strchr(name, ':') ? "\\" : "", name);
        if (!pattern)
            return error_oom(error);
        if (*pattern)
            list_add(out, pattern);
    }
    return 0;
}

int setting_host_names(_unused_ const struct option_spec *spec, const char *value, void *member,
                       struct error *error) {
    return extend_list(value, add_host_names, (char **)member, error);
}

int setting_poll(const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    const usec_t *usec = member;

    int r = option_duration(spec, value, member, error);
    if (r >= 0 && (*usec < POLL_MIN_USEC || *usec > USEC_PER_DAY))
        return error_set(error, ERANGE, "%s is not between 1ms and 1d", value);
    return r;
}

/* A limit of no time at all would stop everything, so people write 0 to mean no limit. */
int setting_limit(const struct option_spec *spec, const char *value, void *member,
                  struct error *error) {
    usec_t *usec = member;

    int r = option_duration(spec, value, member, error);
    if (r >= 0 && *usec == 0)
        *usec = USEC_INFINITY;
    return r;
}

int setting_percent(const struct option_spec *spec, const char *value, void *member,
                    struct error *error) {
    const double *percent = member;

    int r = option_double(spec, value, member, error);
    if (r >= 0 && (*percent <= 0 || *percent > 100))
        return error_set(error, ERANGE, "%s is not above 0 and at most 100", value);
    return r;
}

int setting_oom_score(const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    int r = option_unsigned(spec, value, member, error);
    if (r >= 0 && *(unsigned *)member > OOM_SCORE_ADJ_MAX)
        return error_set(error, ERANGE, "%s is not between 0 and %d", value, OOM_SCORE_ADJ_MAX);
    return r;
}

bool setting_is_list(const struct option_spec *spec) {
    return spec->parse == setting_list || spec->parse == setting_gpus ||
           spec->parse == setting_process_names || spec->parse == setting_host_names;
}

bool setting_is_string(const struct option_spec *spec) {
    return spec->parse == setting_string || spec->parse == setting_path ||
           spec->parse == setting_address || setting_is_list(spec);
}
