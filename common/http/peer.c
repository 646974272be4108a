#include "common/http/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "common/macro.h"

/* Finds the socket that a packet between these ends would reach, as ss(8) does. Reading
 * /proc/net/tcp instead would walk every socket of the machine. */
static bool find_socket(int family, struct inet_diag_sockid id, struct inet_diag_msg *ret) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof(request),
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (uint8_t)family, .sdiag_protocol = IPPROTO_TCP, .id = id},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;

    request.body.id.idiag_cookie[0] = request.body.id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
    _cleanup_close_ int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ||
        recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    *ret = reply.body;
    return true;
}

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void copy_end(const union socket_address *end, __be32 address[static 4], __be16 *port) {
    *port = end->v4.sin_port;
    if (end->any.sa_family == AF_INET)
        address[0] = end->v4.sin_addr.s_addr;
    else
        memcpy(address, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
}

uint64_t tcp_peer_inode(int fd) {
    union socket_address ours = {0}, theirs = {0};
    struct inet_diag_sockid id = {0};
    struct inet_diag_msg found;

    if (getsockname(fd, &ours.any, &(socklen_t){sizeof(ours)}) < 0 ||
        getpeername(fd, &theirs.any, &(socklen_t){sizeof(theirs)}) < 0)
        return 0;
    copy_end(&theirs, id.idiag_src, &id.idiag_sport);
    copy_end(&ours, id.idiag_dst, &id.idiag_dport);
    return find_socket(ours.any.sa_family, id, &found) && found.idiag_state != TCP_LISTEN
               ? found.idiag_inode
               : 0;
}

bool tcp_port_is_open_to_network(unsigned port) {
    const struct inet_diag_sockid id = {.idiag_sport = htons((uint16_t)port),
                                        .idiag_src = {htonl(INADDR_LOOPBACK)}};
    struct inet_diag_msg found;

    return find_socket(AF_INET, id, &found) &&
           memcmp(found.id.idiag_src, &in6addr_any, sizeof(in6addr_any)) == 0;
}
