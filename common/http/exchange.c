#include "common/http/exchange.h"

#include <string.h>
#include <sys/eventfd.h>

#include "common/lock.h"

struct http_exchange *http_exchange_new(const char *method, const char *path, int wake_fd) {
    struct http_exchange *exchange = malloc(sizeof(*exchange));
    if (!exchange)
        return NULL;

    *exchange = (struct http_exchange){
        .method = strdup(method),
        .path = strdup(path),
        .n_references = 1,
        .wake_fd = wake_fd,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (exchange->method && exchange->path)
        return exchange;
    http_exchange_unref(exchange);
    return NULL;
}

struct http_exchange *http_exchange_ref(struct http_exchange *exchange) {
    exchange->n_references++;
    return exchange;
}

void http_exchange_unref(struct http_exchange *exchange) {
    if (!exchange || --exchange->n_references > 0)
        return;

    free(exchange->method);
    free(exchange->path);
    free(exchange->target);
    buffer_done(&exchange->headers);
    buffer_done(&exchange->reply_headers);
    buffer_done(&exchange->body);
    buffer_done(&exchange->output);
    free(exchange);
}

/* The request */

const char *http_exchange_header(const struct http_exchange *exchange, const char *name) {
    return http_headers_find(&exchange->headers, name);
}

uint64_t http_exchange_announced_bytes(const struct http_exchange *exchange) {
    uint64_t size;

    return parse_u64(http_exchange_header(exchange, "Content-Length") ?: "", &size) < 0 ? 0 : size;
}

void http_exchange_add_body(struct http_exchange *exchange, const char *data, size_t size) {
    exchange->body_too_large |= size > exchange->body_max_bytes - exchange->body.size;
    if (exchange->body_too_large)
        buffer_done(&exchange->body);
    else
        buffer_append(&exchange->body, data, size);
}

void http_exchange_abandon(struct http_exchange *exchange) {
    LOCKED(&exchange->lock);
    exchange->abandoned = true;
}

bool http_exchange_is_abandoned(const struct http_exchange *exchange) {
    return exchange->abandoned;
}

/* The reply */

/* With the lock held. An abandoned exchange may outlive its server, and so the descriptor. */
static void wake_server(const struct http_exchange *exchange) {
    if (!exchange->abandoned)
        (void)eventfd_write(exchange->wake_fd, 1);
}

void http_exchange_begin(struct http_exchange *exchange, struct http_reply_head head) {
    LOCKED(&exchange->lock);
    exchange->head = head;
    buffer_done(&exchange->output);
}

int http_exchange_write(struct http_exchange *exchange, const char *data, size_t size) {
    LOCKED(&exchange->lock);
    buffer_append(&exchange->output, data, size);
    exchange->written_bytes += size;
    if (exchange->head.streamed)
        wake_server(exchange);
    return buffer_status(&exchange->output);
}

void http_exchange_finish(struct http_exchange *exchange) {
    LOCKED(&exchange->lock);
    exchange->finished = true;
    wake_server(exchange);
}

void http_exchange_cut_off(struct http_exchange *exchange) {
    LOCKED(&exchange->lock);
    exchange->cut_off = true;
}

size_t http_exchange_unsent_bytes(struct http_exchange *exchange) {
    LOCKED(&exchange->lock);
    return exchange->output.size - exchange->n_sent;
}

bool http_exchange_has_output(struct http_exchange *exchange) {
    LOCKED(&exchange->lock);
    return exchange->finished || (exchange->head.streamed && exchange->output.size > 0);
}

struct http_reply_head http_exchange_head(struct http_exchange *exchange, size_t *ret_size) {
    LOCKED(&exchange->lock);
    *ret_size = exchange->output.size;
    return exchange->head;
}

ssize_t http_exchange_read(struct http_exchange *exchange, char *out, size_t capacity) {
    struct buffer *output = &exchange->output;

    LOCKED(&exchange->lock);
    size_t size = MIN(output->size - exchange->n_sent, capacity);
    if (size == 0 && exchange->cut_off)
        return -ECONNABORTED;
    if (size == 0)
        return buffer_status(output) ?: exchange->finished ? 0 : -EAGAIN;

    memcpy(out, output->data + exchange->n_sent, size);
    exchange->n_sent += size;
    /* Dropping the sent bytes moves the rest, so wait until they are at least half. */
    if (exchange->n_sent >= output->size / 2) {
        buffer_consume(output, exchange->n_sent);
        exchange->n_sent = 0;
    }
    return (ssize_t)size;
}
