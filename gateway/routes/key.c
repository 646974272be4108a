#include "gateway/routes/key.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/secret.h"
#include "common/text.h"

#define FETCH_TIMEOUT_SECONDS 5

int gateway_key_from_environment(char key[static GATEWAY_KEY_SIZE], struct error *error) {
    const char *value = getenv("BERTH_API_KEY") ?: "";
    _cleanup_free_ char *trimmed = NULL;

    int r = secret_clean(value, strlen(value), &trimmed, error);
    key[0] = '\0';
    if (r == -ENODATA)
        return 0;
    if (r < 0)
        return error_set(error, r, "BERTH_API_KEY %s", error->message);
    if (strlen(trimmed) >= GATEWAY_KEY_SIZE)
        return error_set(error, EINVAL, "BERTH_API_KEY is longer than %d characters",
                         GATEWAY_KEY_SIZE - 1);
    text_copy(key, GATEWAY_KEY_SIZE, trimmed);
    return 0;
}

static socklen_t fill_address(const char *authority, struct sockaddr_un *ret) {
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    (void)snprintf(ret->sun_path + 1, sizeof(ret->sun_path) - 1, "berth-gateway/%s", authority);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(ret->sun_path + 1));
}

int gateway_key_listen(const char *authority) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;

    socklen_t size = fill_address(authority, &address);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0)
        return negative_errno();
    return TAKE_FD(fd);
}

void gateway_key_answer(int listen_fd, const char *key) {
    _cleanup_close_ int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred peer;

    if (fd >= 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        (peer.uid == geteuid() || peer.uid == 0))
        (void)send(fd, key, strlen(key), MSG_NOSIGNAL);
}

void gateway_key_fetch(const char *authority, char key[static GATEWAY_KEY_SIZE]) {
    const struct timeval timeout = {.tv_sec = FETCH_TIMEOUT_SECONDS};
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    ssize_t size = 0;

    socklen_t address_size = fill_address(authority, &address);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        connect(fd, (struct sockaddr *)&address, address_size) == 0)
        size = recv(fd, key, GATEWAY_KEY_SIZE - 1, 0);
    key[MAX(size, 0)] = '\0';
}
