#include "brokerd/config/values.h"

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

/* A repeat adds to the list, and an empty value clears it. */
int setting_list(const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    const char *list = *(char **)member;

    if (!list || isempty(value))
        return setting_string(spec, value, member, error);

    _cleanup_free_ char *joined = text_format("%s,%s", list, value);
    return joined ? setting_string(spec, joined, member, error) : error_oom(error);
}

int setting_gpus(const struct option_spec *spec, const char *value, void *member,
                 struct error *error) {
    struct probe probe;

    int r = probe_init(&probe, NULL, GPU_BACKEND_AMD, value, error);
    return r < 0 ? r : setting_list(spec, value, member, error);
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
