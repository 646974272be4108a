/* What the kernel knows of other programs' TCP sockets on this machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The inode of the socket at the other end of a connection, or 0 if that is not in this network
 * namespace. */
uint64_t tcp_peer_inode(int fd);
/* Whether the socket that answers on this port of 127.0.0.1 listens on every address. */
bool tcp_port_is_open_to_network(unsigned port);
