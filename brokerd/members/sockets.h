/* Finds the process at the other end of a gateway's loopback connection. It can block. */
#pragma once

#include "common/process.h"

/* Where to look for a socket's holder. */
struct socket_search {
    uint64_t inode; /* 0 if there is nothing to look for */
    pid_t *members; /* owned: the known members of running leases */
    size_t n_members;
    uint64_t since_ticks; /* a member that no scan has found yet is no older than this */
};

/* Returns 0 if no such process has the socket open. */
pid_t socket_search_run(const struct socket_search *search);
