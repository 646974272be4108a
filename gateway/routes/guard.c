#include "gateway/routes/guard.h"

#include <arpa/inet.h>
#include <strings.h>

#include "common/text.h"

/* `authority` is a host with an optional port. */
static bool is_loopback(const char *authority) {
    size_t size = *authority == '[' ? strcspn(authority, "]") + 1 : strcspn(authority, ":");
    struct in_addr address;
    char host[16];

    if (size >= sizeof(host) || size > strlen(authority) ||
        authority[size + strspn(authority + size, ":0123456789")])
        return false;
    (void)snprintf(host, sizeof(host), "%.*s", (int)size, authority);
    return strcasecmp(host, "localhost") == 0 || streq(host, "[::1]") ||
           (inet_pton(AF_INET, host, &address) == 1 &&
            ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

const char *guard_find_foreign_header(const struct http_exchange *exchange) {
    const char *host = http_exchange_header(exchange, "Host");
    const char *origin = http_exchange_header(exchange, "Origin");
    const char *site = http_exchange_header(exchange, "Sec-Fetch-Site");

    if (host && !is_loopback(host))
        return "Host";
    if (origin) {
        const char *authority = startswith(origin, "http://") ?: startswith(origin, "https://");
        return authority && is_loopback(authority) ? NULL : "Origin";
    }
    /* An image or a link sends no Origin, and could still load a model. */
    return site && streq(site, "cross-site") ? "Sec-Fetch-Site" : NULL;
}
