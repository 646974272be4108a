#include "common/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>

#include "common/text.h"
#include "common/units.h"

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo);

static int resolve(const char *address, struct addrinfo **ret, struct error *error) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : address;
    bool bracketed = colon && address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST] = "127.0.0.1";
    uint64_t number;

    if (parse_u64(port, &number) < 0 || number > UINT16_MAX)
        return error_set(error, EINVAL, "\"%s\" is not an address such as 127.0.0.1:8080", address);
    if (colon && colon > address)
        (void)snprintf(host, sizeof(host), "%.*s", (int)(colon - address) - 2 * bracketed,
                       address + bracketed);

    int r = getaddrinfo(host, port, &hints, ret);
    if (r != 0)
        return error_set(error, EINVAL, "cannot listen on %s: %s", address, gai_strerror(r));
    return 0;
}

static int describe(int fd, struct http_listener *listener) {
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof(bound);
    char host[INET6_ADDRSTRLEN], port[8];

    if (getsockname(fd, (struct sockaddr *)&bound, &size) < 0)
        return negative_errno();
    if (getnameinfo((struct sockaddr *)&bound, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return -EAFNOSUPPORT;

    (void)snprintf(listener->authority, sizeof(listener->authority),
                   bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    listener->loopback = startswith(host, "127.") || streq(host, "::1");
    return 0;
}

int http_listen(const char *address, struct http_listener *ret, struct error *error) {
    _cleanup_(freeaddrinfop) struct addrinfo *info = NULL;
    const int yes = 1;

    int r = resolve(address, &info, error);
    if (r < 0)
        return r;

    _cleanup_close_ int fd = socket(info->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) < 0 ||
        bind(fd, info->ai_addr, info->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        r = negative_errno();
    else
        r = describe(fd, ret);
    if (r < 0)
        return error_set(error, r, "cannot listen on %s: %m", address);

    ret->fd = TAKE_FD(fd);
    return 0;
}
