#include "common/log.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/text.h"

/* Standard error belongs to the process, and so does this. */
static atomic_bool never_waits;

void log_never_wait(void) {
    never_waits = true;
}

int errno_magnitude(int error) {
    return abs(error);
}

bool log_goes_to_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    char ours[48];
    struct stat st;

    if (!stream || fstat(STDERR_FILENO, &st) < 0)
        return false;
    (void)snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
    return streq(stream, ours);
}

static void write_line(int priority, const char *message) {
    _cleanup_buffer_ struct buffer line = {0};

    if (never_waits && poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) == 0)
        return;

    if (log_goes_to_journal())
        buffer_printf(&line, "<%d>", priority);
    else
        buffer_printf(&line, "%s: ", program_invocation_short_name);
    text_append_printable(&line, message);
    buffer_putc(&line, '\n');

    /* One write, so that the lines of several threads or processes do not interleave. */
    (void)write_all(STDERR_FILENO, line.data, line.size);
}

void log_message(int priority, int error, const char *format, ...) {
    int saved_errno = errno;
    char message[2048];
    va_list arguments;

    if (priority == LOG_DEBUG && !streq(getenv("BERTH_DEBUG") ?: "", "1"))
        return;

    va_start(arguments, format);
    errno = abs(error);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    write_line(priority, message);
    errno = saved_errno;
}
