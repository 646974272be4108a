/* Where the broker's socket is, and connecting to Unix sockets. */
#pragma once

#include <sys/un.h>

#define SOCKET_PATH_SYSTEM "/run/berth/berth.sock"

/* The per-user broker's socket. NULL if out of memory. */
char *socket_path_user(void);

/* Where a client connects: the option if given, $BERTH_SOCKET, the system broker's socket if it
 * exists, then the user's own. NULL if out of memory. */
char *socket_path_client(const char *option);

/* -ENAMETOOLONG if the path does not fit. */
int socket_address(const char *path, struct sockaddr_un *ret);

/* Returns a blocking, close-on-exec descriptor. */
int socket_connect(const char *path);
/* Returns a non-blocking one, or -EAGAIN while the listener's backlog is full. */
int socket_connect_nonblocking(const char *path);
