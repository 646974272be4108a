#include "cli/spool/logout.h"

#include <pwd.h>

#include "common/fileio.h"
#include "common/log.h"
#include "common/subprocess.h"
#include "common/text.h"

#define LOGIND_TIMEOUT_USEC (2 * USEC_PER_SEC)

static bool lingers(const char *user) {
    _cleanup_free_ char *path = text_format("/var/lib/systemd/linger/%s", user);

    return path && access(path, F_OK) == 0;
}

/* Desktop terminals and tmux often run there, and not in the login's session. */
static bool runs_under_user_manager(void) {
    _cleanup_buffer_ struct buffer cgroups = {0};

    return read_file(AT_FDCWD, "/proc/self/cgroup", 64 * KIB, &cgroups) >= 0 &&
           strstr(buffer_string(&cgroups), "/user@");
}

/* The rule of logind.conf(5). busctl prints a line for each property, such as: as 1 "root" */
static bool logind_kills(const char *user) {
    static const char *const argv[] = {"busctl",
                                       "get-property",
                                       "org.freedesktop.login1",
                                       "/org/freedesktop/login1",
                                       "org.freedesktop.login1.Manager",
                                       "KillExcludeUsers",
                                       "KillOnlyUsers",
                                       "KillUserProcesses",
                                       NULL};
    _cleanup_subprocess_ struct subprocess busctl = SUBPROCESS_INIT;
    _cleanup_free_ char *quoted = text_format("\"%s\"", user);

    if (!quoted || subprocess_run(&busctl, argv, SUBPROCESS_CAPTURE, LOGIND_TIMEOUT_USEC) != 0)
        return false;
    char *rest = busctl.output.data;
    const char *excluded = strsep(&rest, "\n"), *only = strsep(&rest, "\n");

    if (!rest || strstr(excluded, quoted) || (streq(excluded, "as 0") && geteuid() == 0))
        return false;
    return streq(only, "as 0") ? startswith(rest, "b true") : strstr(only, quoted);
}

void warn_if_logout_ends_jobs(const char *socket_path) {
    const struct passwd *entry = getpwuid(geteuid());
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const char *name = startswith(socket_path, isempty(runtime) ? "/run/user" : runtime);
    bool own_broker = name && *name == '/' &&
                      (startswith(socket_path, "/run/user/") || streq(name, "/berth.sock"));
    bool under_manager = runs_under_user_manager();

    if (!entry)
        return;
    if (!under_manager && !isempty(getenv("XDG_SESSION_ID")) && logind_kills(entry->pw_name))
        log_warning("KillUserProcesses will end this job when you log out; to keep it, run "
                    "\"loginctl enable-linger\", "
                    "and submit with \"systemd-run --user --scope berthctl submit ...\"");
    else if ((own_broker || under_manager) && !lingers(entry->pw_name))
        log_warning(
            "systemd will end %s when you log out; to keep it, run \"loginctl enable-linger\"",
            under_manager ? "this job" : "your broker");
}
