#include "common/http/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include "common/text.h"
#include "common/units.h"

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo);

static int split(const char *address, char host[static NI_MAXHOST], const char **ret_port,
                 struct error *error) {
    static const char host_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                          "0123456789.-_:%";
    const char *colon = strrchr(address, ':');
    bool bracketed = colon && address[0] == '[' && colon[-1] == ']';
    uint64_t number;

    text_copy(host, NI_MAXHOST, "127.0.0.1");
    if (colon && colon > address)
        (void)snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * bracketed,
                       address + bracketed);

    *ret_port = colon ? colon + 1 : address;
    struct in_addr ipv4;
    bool bad_digits = !host[strspn(host, "0123456789.")] && !inet_aton(host, &ipv4);
    if (parse_u64(*ret_port, &number) < 0 || number > UINT16_MAX || bad_digits ||
        host[strspn(host, host_characters)])
        return error_set(error, EINVAL, "\"%s\" is not an address such as 127.0.0.1:8080", address);
    return 0;
}

static int resolve(const char *address, struct addrinfo **ret, struct error *error) {
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    char host[NI_MAXHOST];
    const char *port;

    int r = split(address, host, &port, error);
    if (r < 0)
        return r;

    r = getaddrinfo(host, port, &hints, ret);
    if (r != 0)
        return error_set(error, EINVAL, "cannot listen on %s: %s", address, gai_strerror(r));
    return 0;
}

static bool is_loopback(const struct sockaddr *address) {
    struct sockaddr_in ipv4;

    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    memcpy(&ipv4, address, sizeof(ipv4));
    return ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

int http_address_check(const char *address, struct error *error) {
    char host[NI_MAXHOST];
    const char *port;

    return split(address, host, &port, error);
}

bool http_address_is_loopback(const char *address) {
    _cleanup_(freeaddrinfop) struct addrinfo *info = NULL;

    return resolve(address, &info, NULL) >= 0 && is_loopback(info->ai_addr);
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
    listener->loopback = is_loopback((struct sockaddr *)&bound);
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
