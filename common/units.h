/* Sizes, durations and numbers: the clocks, and how people type and read them. */
#pragma once

#include <time.h>

#include "common/macro.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)

/* A figure that could not be read. It is never the same as zero. */
#define BYTES_UNKNOWN UINT64_MAX

typedef uint64_t usec_t;
#define USEC_PER_MSEC UINT64_C(1000)
#define USEC_PER_SEC (1000 * USEC_PER_MSEC)
#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)
#define USEC_INFINITY UINT64_MAX

/* Stops at UINT64_MAX, so unknown bytes stay unknown and infinity stays infinite. */
static inline uint64_t saturating_add(uint64_t a, uint64_t b) {
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static inline uint64_t saturating_sub(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

static inline double usec_to_seconds(usec_t usec) {
    return (double)usec / USEC_PER_SEC;
}

static inline usec_t earliest_usec(const usec_t *times_usec, size_t n_times) {
    usec_t earliest = USEC_INFINITY;

    for (size_t i = 0; i < n_times; i++)
        earliest = times_usec[i] < earliest ? times_usec[i] : earliest;
    return earliest;
}

usec_t now_usec(clockid_t clock);

/* The timeout for poll() that ends no sooner than a CLOCK_MONOTONIC deadline. */
int poll_timeout_msec(usec_t deadline_usec);

/* The parsers take the whole string or fail, with -EINVAL or -ERANGE. */
int parse_u64(const char *string, uint64_t *ret);
int parse_double(const char *string, double *ret); /* finite values only */
/* "2G", "1.5 GiB", "512mb": always powers of 1024. A bare number counts `bare_unit_bytes`. */
int parse_size(const char *string, uint64_t bare_unit_bytes, uint64_t *ret_bytes);
/* "500ms", "30s", "2m", "1h30m", "1d", or bare seconds. "forever" is USEC_INFINITY. */
int parse_duration(const char *string, usec_t *ret_usec);
/* What format_timestamp() writes: RFC 3339 in UTC. */
int parse_timestamp(const char *string, usec_t *ret_realtime_usec);
/* The same, broken down in the local time zone. */
int timestamp_to_local(const char *string, struct tm *ret);

#define FORMAT_MAX 40
const char *format_bytes(char out[static FORMAT_MAX], uint64_t bytes); /* "1.5 GiB", "unknown" */
const char *format_duration(char out[static FORMAT_MAX], usec_t usec); /* "12 ms", "2m 05s" */
const char *format_timestamp(char out[static FORMAT_MAX], usec_t realtime_usec); /* RFC 3339 */

/* For printf() arguments. The result lives until the end of the enclosing block. */
#define FORMAT_BYTES(bytes) format_bytes((char[FORMAT_MAX]){0}, (bytes))
#define FORMAT_DURATION(usec) format_duration((char[FORMAT_MAX]){0}, (usec))
#define FORMAT_TIMESTAMP(usec) format_timestamp((char[FORMAT_MAX]){0}, (usec))
