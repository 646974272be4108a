/* One JSON object a line over a Unix stream socket, with descriptors alongside. Both the broker's
 * socket and the worker's control channel speak it. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

#define WIRE_FDS_MAX 64                  /* more than the files of any split model */
#define WIRE_LINE_MAX_DEFAULT (64 * MIB) /* for replies; a server sets its own, far lower */

struct wire {
    int fd;
    size_t line_max;
    struct buffer input, output;
    size_t input_searched; /* this many bytes of input are known to hold no newline */
    int fds[WIRE_FDS_MAX]; /* received and not yet taken */
    size_t n_fds;
};

/* The wire owns the socket from here on. */
#define WIRE_INIT(socket_fd) ((struct wire){.fd = (socket_fd), .line_max = WIRE_LINE_MAX_DEFAULT})
void wire_done(struct wire *wire);

/* For event loops: these never block. */

/* Returns 1 with a message, or 0 if no whole line has arrived. Call until it returns 0: one read
 * can bring several. -ECONNRESET at the end of the stream; -EMSGSIZE for a line over line_max;
 * -ETOOMANYREFS past WIRE_FDS_MAX; and the errors of json_parse_object(). */
int wire_read(struct wire *wire, cJSON **ret);
int wire_queue(struct wire *wire, const cJSON *message);
/* Returns 1 once the output is empty, 0 if the socket is full. */
int wire_flush(struct wire *wire);
/* The same, with descriptors that go with the next byte. *n_fds becomes 0 once they have gone. */
int wire_flush_with_fds(struct wire *wire, const int *fds, size_t *n_fds);

/* For simple clients: these block. */

int wire_send(struct wire *wire, const cJSON *message);
/* The descriptors stay the caller's. */
int wire_send_with_fds(struct wire *wire, const cJSON *message, const int *fds, size_t n_fds);
/* Returns 0 with a message, or -ETIMEDOUT at the CLOCK_MONOTONIC deadline. */
int wire_receive(struct wire *wire, usec_t deadline_usec, cJSON **ret);

/* Hands over the descriptors received so far, and returns how many. */
size_t wire_take_fds(struct wire *wire, int fds[static WIRE_FDS_MAX]);
