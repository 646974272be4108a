#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>
#include <strings.h>

struct unit {
    const char *spellings[5];
    uint64_t factor;
};

static const struct unit size_units[] = {
    {{"B", "bytes"}, 1},       {{"KiB", "K", "KB"}, KIB}, {{"MiB", "M", "MB"}, MIB},
    {{"GiB", "G", "GB"}, GIB}, {{"TiB", "T", "TB"}, TIB}, {{NULL}, 0},
};

static const struct unit duration_units[] = {
    {{"ms", "msec"}, USEC_PER_MSEC},
    {{"s", "sec", "second", "seconds"}, USEC_PER_SEC},
    {{"m", "min", "minute", "minutes"}, USEC_PER_MINUTE},
    {{"h", "hr", "hour", "hours"}, USEC_PER_HOUR},
    {{"d", "day", "days"}, USEC_PER_DAY},
    {{NULL}, 0},
};

usec_t now_usec(clockid_t clock) {
    struct timespec ts = {0};

    (void)clock_gettime(clock, &ts);
    return (usec_t)ts.tv_sec * USEC_PER_SEC + (usec_t)ts.tv_nsec / 1000;
}

int poll_timeout_msec(usec_t deadline_usec) {
    if (deadline_usec == USEC_INFINITY)
        return -1;

    usec_t left_usec = saturating_sub(deadline_usec, now_usec(CLOCK_MONOTONIC));
    return (int)MIN(DIV_ROUND_UP(left_usec, USEC_PER_MSEC), (usec_t)INT_MAX);
}

int parse_u64(const char *string, uint64_t *ret) {
    char *end;

    /* strtoull() alone would accept "-1" and leading blanks. */
    if (!isdigit((unsigned char)*string))
        return -EINVAL;
    errno = 0;
    uint64_t value = strtoull(string, &end, 10);
    if (*end)
        return -EINVAL;
    if (errno)
        return -ERANGE;
    *ret = value;
    return 0;
}

int parse_double(const char *string, double *ret) {
    char *end;
    double value = strtod(string, &end);

    if (end == string || *end || !isfinite(value))
        return -EINVAL;
    *ret = value;
    return 0;
}

static uint64_t unit_factor(const struct unit *units, const char *name, size_t size) {
    for (const struct unit *unit = units; unit->factor; unit++)
        for (const char *const *spelling = unit->spellings; *spelling; spelling++)
            if (strlen(*spelling) == size && strncasecmp(*spelling, name, size) == 0)
                return unit->factor;
    return 0;
}

/* Reads a decimal number and its unit, and moves the cursor past them. With a `bare_factor` of 0
 * the unit is required. */
static int parse_quantity(const char **cursor, const struct unit *units, uint64_t bare_factor,
                          uint64_t *ret) {
    char *end;
    long double number = strtold(*cursor, &end);

    if (end == *cursor || end != *cursor + strspn(*cursor, "0123456789."))
        return -EINVAL;

    const char *name = end + strspn(end, " \t");
    size_t size = 0;
    while (isalpha((unsigned char)name[size]))
        size++;

    uint64_t factor = size > 0 ? unit_factor(units, name, size) : bare_factor;
    if (factor == 0)
        return -EINVAL;
    if (number * factor >= 0x1p63L)
        return -ERANGE;

    *ret = (uint64_t)(number * factor + 0.5L);
    *cursor = name + size + strspn(name + size, " \t");
    return 0;
}

int parse_size(const char *string, uint64_t bare_unit_bytes, uint64_t *ret_bytes) {
    uint64_t bytes;

    int r = parse_quantity(&string, size_units, bare_unit_bytes, &bytes);
    if (r < 0)
        return r;
    if (*string)
        return -EINVAL;
    *ret_bytes = bytes;
    return 0;
}

int parse_duration(const char *string, usec_t *ret_usec) {
    /* "1h30" is refused: minutes or seconds would be a guess. */
    uint64_t bare_factor = strpbrk(string, "dhmsDHMS \t") ? 0 : USEC_PER_SEC;
    usec_t total_usec = 0;

    if (strcasecmp(string, "forever") == 0) {
        *ret_usec = USEC_INFINITY;
        return 0;
    }

    do {
        usec_t part_usec;
        int r = parse_quantity(&string, duration_units, bare_factor, &part_usec);
        if (r < 0)
            return r;
        total_usec = saturating_add(total_usec, part_usec);
        bare_factor = 0;
    } while (*string);

    *ret_usec = total_usec;
    return 0;
}

const char *format_bytes(char out[static FORMAT_MAX], uint64_t bytes) {
    const struct unit *unit = size_units;

    if (bytes == BYTES_UNKNOWN)
        return "unknown";
    while (unit[1].factor && bytes >= unit[1].factor)
        unit++;

    double value = (double)bytes / (double)unit->factor;
    int decimals = bytes % unit->factor != 0 && value < 100;
    (void)snprintf(out, FORMAT_MAX, "%.*f %s", decimals, value, unit->spellings[0]);
    return out;
}

const char *format_duration(char out[static FORMAT_MAX], usec_t usec) {
    uint64_t seconds = usec / USEC_PER_SEC;

    if (usec == USEC_INFINITY)
        return "forever";

    if (usec < USEC_PER_SEC)
        (void)snprintf(out, FORMAT_MAX, "%" PRIu64 " ms", usec / USEC_PER_MSEC);
    else if (seconds < 10 && usec % USEC_PER_SEC != 0)
        (void)snprintf(out, FORMAT_MAX, "%.1f s", usec_to_seconds(usec));
    else if (usec < USEC_PER_MINUTE)
        (void)snprintf(out, FORMAT_MAX, "%" PRIu64 " s", seconds);
    else if (usec < USEC_PER_HOUR)
        (void)snprintf(out, FORMAT_MAX, "%" PRIu64 "m %02" PRIu64 "s", seconds / 60, seconds % 60);
    else
        (void)snprintf(out, FORMAT_MAX, "%" PRIu64 "h %02" PRIu64 "m", seconds / 3600,
                       seconds / 60 % 60);
    return out;
}

const char *format_timestamp(char out[static FORMAT_MAX], usec_t realtime_usec) {
    time_t seconds = (time_t)(realtime_usec / USEC_PER_SEC);
    struct tm tm = {0};

    (void)gmtime_r(&seconds, &tm);
    size_t size = strftime(out, FORMAT_MAX, "%Y-%m-%dT%H:%M:%S", &tm);
    (void)snprintf(out + size, FORMAT_MAX - size, ".%06" PRIu64 "Z", realtime_usec % USEC_PER_SEC);
    return out;
}

int parse_timestamp(const char *string, usec_t *ret_realtime_usec) {
    struct tm tm = {0};
    usec_t fraction_usec = 0;

    const char *rest = strptime(string, "%Y-%m-%dT%H:%M:%S", &tm);
    if (!rest)
        return -EINVAL;
    if (*rest == '.')
        for (usec_t unit = USEC_PER_SEC / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            fraction_usec += (usec_t)(*rest - '0') * unit;
    if (strcmp(rest, "Z") != 0)
        return -EINVAL;

    time_t seconds = timegm(&tm);
    if (seconds < 0)
        return -ERANGE;
    *ret_realtime_usec = (usec_t)seconds * USEC_PER_SEC + fraction_usec;
    return 0;
}

int timestamp_to_local(const char *string, struct tm *ret) {
    usec_t usec;

    int r = parse_timestamp(string, &usec);
    if (r < 0)
        return r;
    return localtime_r(&(time_t){(time_t)(usec / USEC_PER_SEC)}, ret) ? 0 : -ERANGE;
}
