#include "common/socket.h"

#include <sys/socket.h>

#include "common/text.h"

char *socket_path_user(void) {
    const char *directory = getenv("XDG_RUNTIME_DIR");
    char usual[32];

    if (!isempty(directory))
        return text_format("%s/berth.sock", directory);

    /* Shells under ssh, su and cron lack the variable, though the directory is there. */
    (void)snprintf(usual, sizeof(usual), "/run/user/%u", getuid());
    if (access(usual, X_OK) == 0)
        return text_format("%s/berth.sock", usual);
    return text_format("/tmp/berth-%u.sock", getuid());
}

char *socket_path_client(const char *option) {
    const char *path = option ?: getenv("BERTH_SOCKET");

    if (!isempty(path))
        return strdup(path);
    if (access(SOCKET_PATH_SYSTEM, F_OK) == 0)
        return strdup(SOCKET_PATH_SYSTEM);
    return socket_path_user();
}

int socket_address(const char *path, struct sockaddr_un *ret) {
    if (strlen(path) >= sizeof(ret->sun_path))
        return -ENAMETOOLONG;

    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    TEXT_COPY(ret->sun_path, path);
    return 0;
}

static int connect_with_flags(const char *path, int flags) {
    struct sockaddr_un address;

    int r = socket_address(path, &address);
    if (r < 0)
        return r;

    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0)
        return negative_errno();
    if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)&address, sizeof(address))) < 0)
        return negative_errno();
    return TAKE_FD(fd);
}

int socket_connect(const char *path) {
    return connect_with_flags(path, 0);
}

int socket_connect_nonblocking(const char *path) {
    return connect_with_flags(path, SOCK_NONBLOCK);
}
