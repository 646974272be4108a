#include "client/broker/trust.h"

#include <libgen.h>
#include <pwd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/text.h"
#include "common/units.h"

/* Takes `path`, which is NULL if it could not be made. */
static bool folders_are_closed(char *path) {
    _cleanup_free_ char *copy = path;
    struct stat st;

    for (char *folder = copy; folder;) {
        folder = dirname(folder);
        if (stat(folder, &st) < 0 || (st.st_mode & (S_IWGRP | S_IWOTH)))
            return false;
        if (streq(folder, "/") || streq(folder, "."))
            return true;
    }
    return false;
}

static bool is_named_broker_user(uid_t uid) {
    const char *name = getenv("BERTH_BROKER_USER");
    uint64_t number;

    if (isempty(name))
        return false;
    if (parse_u64(name, &number) >= 0)
        return number == uid;
    const struct passwd *user = getpwnam(name);
    return user && user->pw_uid == uid;
}

int broker_check_trust(int fd, const char *path, struct error *error) {
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return error_set(error, errno, "cannot tell who owns %s: %m", path);
    if (peer.uid == 0 || peer.uid == geteuid() || is_named_broker_user(peer.uid) ||
        (folders_are_closed(strdup(path)) && folders_are_closed(realpath(path, NULL))))
        return 0;
    return error_set(error, EPERM,
                     "%s belongs to user %u, and is in a place where others could have made it; if "
                     "that user runs your broker, set BERTH_BROKER_USER=%u",
                     path, peer.uid, peer.uid);
}
