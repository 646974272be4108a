#include "probe/amd/display.h"

#include <glob.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/fields.h"
#include "probe/sys/sysroot.h"

#define STATUS_MAX (8 * KIB)

bool display_is_enabled(const char *device_path) {
    _cleanup_(globfree) glob_t found = {0};
    char pattern[PATH_MAX + 32], state[16];

    (void)snprintf(pattern, sizeof(pattern), "%s/drm/card*/card*-*", device_path);
    if (glob(pattern, GLOB_NOSORT | GLOB_ONLYDIR, NULL, &found) != 0)
        return false;

    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!strstr(strrchr(found.gl_pathv[i], '/'), "-Writeback-") &&
            read_text_in(found.gl_pathv[i], "enabled", state, sizeof(state)) >= 0 &&
            streq(state, "enabled"))
            return true;
    return false;
}

/* NixOS starts a program as ".NAME-wrapped", and the kernel keeps 15 bytes of a name. */
static bool starts_with_any(const char *name, const char *const *prefixes, size_t n_prefixes) {
    for (size_t i = 0; i < n_prefixes; i++)
        if (startswith(name + (name[0] == '.'), prefixes[i]))
            return true;
    return false;
}

bool compositor_is_named(const char *name) {
    static const char *const prefixes[] = {
        "Hyprland", "Xorg",   "cosmic-comp", "gamescope", "gnome-shell", "kwin_wayland",
        "labwc",    "mutter", "wayfire",     "weston",    "sway-",       "niri-",
    };
    /* These begin the names of helpers too, such as swaylock. */
    static const char *const names[] = {"X", "cage", "niri", "river", "sway"};

    return starts_with_any(name, prefixes, ELEMENTSOF(prefixes)) || TEXT_LOOKUP(names, name) >= 0;
}

/* These make themselves unreadable to protect secrets, or run with another user's rights. */
static bool is_known_to_hide(const char *name) {
    static const char *const prefixes[] = {
        "(sd-pam)", "1password",     "bitwarden", "chrome-sandbox", "doas",   "fusermount",
        "gcr-ssh",  "gnome-keyring", "gpg",       "keepassxc",      "pkexec", "ping",
        "scdaemon", "ssh",           "sudo",      "systemd",
    };

    return starts_with_any(name, prefixes, ELEMENTSOF(prefixes));
}

enum compositor_sign compositor_sign_of(const struct sysroot *sysroot,
                                        const struct process_stat *stat) {
    char status[STATUS_MAX], path[32];
    uint64_t uid;

    if (compositor_is_named(stat->name))
        return COMPOSITOR_NAMED;

    (void)snprintf(path, sizeof(path), "/proc/%d/status", stat->id.pid);
    if (is_known_to_hide(stat->name) ||
        (read_attribute(AT_FDCWD, SYSROOT_PATH(sysroot, "%s", path), status, sizeof(status)) < 0 &&
         read_attribute(AT_FDCWD, path, status, sizeof(status)) < 0) ||
        find_u64(status, "Uid:", &uid) < 0 || uid != getuid())
        return COMPOSITOR_UNLIKELY;

    const char *permitted = find_line(status, "CapPrm:");
    return uid != 0 && permitted && strtoull(permitted, NULL, 16) != 0 ? COMPOSITOR_CAPABILITIES
                                                                       : COMPOSITOR_OWN_USER;
}
