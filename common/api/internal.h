/* What the parts of an API server share. api-server.c keeps the queue, api-connection.c reads and
 * writes on each connection's thread, and api-reply.c builds replies for whoever answers. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/api/server.h"
#include "common/list.h"

struct api_server {
    struct httpd httpd;
    struct MHD_Daemon *daemon;
    const char *key;
    const struct api_route *routes;
    void *userdata;
    int queue_fd; /* an eventfd */

    pthread_mutex_t lock; /* for what follows, and for the shared part of each exchange */
    pthread_cond_t exchange_freed;
    struct list queue;
    size_t queue_length, n_exchanges;
    bool closing;
};

/* A request and its reply. It lives until its connection and the queue have both let go. */
struct exchange {
    struct api_request request;
    struct MHD_Connection *connection;
    bool too_large, authorized;
    int output_fd; /* an eventfd: the reply has moved on */

    /* Shared between the connection's thread and whoever answers. */
    struct list link; /* in api_server.queue */
    unsigned status;  /* 0 until the reply begins */
    struct buffer output;
    bool streaming, failed, finished;
    atomic_bool abandoned;
};

static inline struct exchange *exchange_of(const struct api_request *request) {
    return CONTAINER_OF(request, struct exchange, request);
}

static inline struct api_server *api_server_lock(struct api_server *server) {
    pthread_mutex_lock(&server->lock);
    return server;
}

static inline void api_server_unlock(struct api_server **server) {
    pthread_mutex_unlock(&(*server)->lock);
}

/* Holds the lock until the end of the block. */
#define LOCKED(server)                    \
    _unused_ _cleanup_(api_server_unlock) \
    struct api_server *locked_ = api_server_lock(server)

struct exchange *exchange_new(struct api_server *server, struct MHD_Connection *connection);
/* Queues the request and returns 1, or refuses it if the server is stopping. */
int exchange_enqueue(struct exchange *exchange);
/* The connection lets go of it. */
void exchange_abandon(struct exchange *exchange);

/* Starts accepting connections. It owns the socket if it succeeds. */
struct MHD_Daemon *api_connections_start(struct api_server *server, int listen_fd);
