/* A gateway's request names the job that it serves: by `caller_socket`, the inode of the loopback
 * peer's socket, or by `lender`, the id of that job's lease. */
#pragma once

#include "brokerd/requests/call.h"

/* Has the socket's holder looked up. Returns false if there is nothing to look for. */
bool prepare_borrow(const struct call *call);
/* Lets the waiter borrow from the lease that the caller is inside, if there is one. */
int borrow_from_caller(const struct call *call, struct broker_lease *waiter, struct error *error);
void handle_borrow(const struct call *call);
