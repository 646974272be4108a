/* One line a message on standard error, as "program: message". Control characters are escaped, so
 * users' text is safe as an argument. BERTH_DEBUG=1 shows debug messages. */
#pragma once

#include <syslog.h>

#include "common/macro.h"

/* `error`, of either sign, is what %m prints. Keeps errno. */
void log_message(int priority, int error, const char *format, ...) _printf_(3, 4);

#define log_debug(...) log_message(LOG_DEBUG, errno, __VA_ARGS__)
#define log_info(...) log_message(LOG_INFO, errno, __VA_ARGS__)
#define log_warning(...) log_message(LOG_WARNING, errno, __VA_ARGS__)
#define log_error(...) log_message(LOG_ERR, errno, __VA_ARGS__)

/* The absolute value. It is not inline because gcc 14.2 miscompiles it when it can see that the
 * argument is -errno: it drops the negation but keeps the range, and every error becomes EIO. */
int errno_magnitude(int error);

/* An error of either sign, as a value that compilers and analysers know to be negative. */
static inline int errno_negated(int error) {
    int magnitude = errno_magnitude(error);
    return magnitude > 0 ? -magnitude : -EIO;
}

/* These log and yield the negative error: return log_error_errno(r, "cannot open %s: %m", path); */
#define log_errno(priority, error, ...)                      \
    ({                                                       \
        int logged_error_ = errno_negated(error);            \
        log_message((priority), logged_error_, __VA_ARGS__); \
        logged_error_;                                       \
    })
#define log_debug_errno(error, ...) log_errno(LOG_DEBUG, error, __VA_ARGS__)
#define log_warning_errno(error, ...) log_errno(LOG_WARNING, error, __VA_ARGS__)
#define log_error_errno(error, ...) log_errno(LOG_ERR, error, __VA_ARGS__)
#define log_oom() log_error_errno(ENOMEM, "out of memory")

/* From now on a line is dropped if standard error has no room for it, since a daemon must not wait
 * for whoever reads its log. */
void log_never_wait(void);

/* Whether standard error is the journal's stream, by the rule of systemd.exec(5). */
bool log_goes_to_journal(void);
