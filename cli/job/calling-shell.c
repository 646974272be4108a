#include "cli/job/calling-shell.h"

#include "client/lease/words.h"
#include "common/fileio.h"
#include "common/process.h"
#include "common/text.h"
#include "common/units.h"

#define COMMAND_LINE_MAX (4 * MIB)

/* Whether its arguments hold this program and then the verb, as those of any wrapper do. */
static bool was_told_to_run_us(pid_t pid) {
    _cleanup_buffer_ struct buffer words = {0};
    bool named = false;
    char path[32];

    (void)snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);
    if (read_file(AT_FDCWD, path, COMMAND_LINE_MAX, &words) < 0)
        return false;

    for (size_t at = 0; at < words.size; at += strlen(words.data + at) + 1) {
        if (named && streq(words.data + at, "lease"))
            return true;
        named |= at > 0 && streq(basename(words.data + at), program_invocation_short_name);
    }
    return false;
}

int calling_shell_find(pid_t *ret) {
    struct process_stat stat = {.parent = getppid()};

    do {
        int r = process_stat_read(stat.parent, &stat);
        if (r < 0)
            return r;
    } while (stat.parent > 0 && ((stat.forked_without_exec && stat.parent > 1) ||
                                 words_is_runner(stat.name) || was_told_to_run_us(stat.id.pid)));

    *ret = stat.id.pid;
    return 0;
}
