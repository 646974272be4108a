#include "brokerd/socket/connection.h"

#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>

#include "brokerd/leases/broker-lease.h"
#include "brokerd/loop.h"
#include "brokerd/requests/requests.h"

#define LINE_MAX_BYTES (64 * KIB)
#define CONNECTIONS_PER_USER_MAX 4096
#define WATCHER_LAG_MAX 256
/* Kept from clients, so that the broker can always read its cards, /proc and its state. */
#define OWN_DESCRIPTORS 64

/* For a new client to say something, and for a finished one to read what is left. */
#define PATIENCE_USEC (5 * USEC_PER_SEC)
/* A client that lets this much pile up has stopped reading. */
#define UNSENT_MAX_BYTES MIB
/* So that one client that talks without pause cannot keep the loop to itself. */
#define MESSAGES_PER_TURN 16

void connection_free(struct connection *connection) {
    if (connection->broker_lease)
        connection->broker_lease->connection = NULL;

    loop_drop(&connection->source);
    loop_drop(&connection->timer);
    wire_done(&connection->wire);
    connection->broker->listener.n_connections--;
    list_remove(&connection->link);
    list_remove(&connection->unsent_link);
    list_remove(&connection->watcher_link);
    list_remove(&connection->observer_link);
    free(connection);
}

static void mark_unsent(struct connection *connection) {
    if (list_is_empty(&connection->unsent_link))
        list_insert_before(&connection->broker->listener.unsent, &connection->unsent_link);
}

void connection_finish(struct connection *connection) {
    if (connection->broker_lease)
        broker_lease_disconnect(connection->broker_lease);
    connection->finishing = true;
    list_remove(&connection->watcher_link);
    list_remove(&connection->observer_link);
    mark_unsent(connection);
}

static void drop(struct connection *connection) {
    buffer_done(&connection->wire.output);
    connection_finish(connection);
}

void connection_send(struct connection *connection, cJSON *message) {
    struct buffer *output = &connection->wire.output;

    /* A failure spoils the output, and the flush then drops the client. */
    if (!connection->finishing &&
        (output->size > UNSENT_MAX_BYTES || wire_queue(&connection->wire, message) < 0))
        output->failed = true;
    cJSON_Delete(message);
    mark_unsent(connection);
}

void connection_send_first(struct connection *connection, cJSON *message) {
    connection_send(connection, message);
    list_remove(&connection->unsent_link);
    list_insert_before(connection->broker->listener.unsent.next, &connection->unsent_link);
}

void connection_answer(struct connection *connection, cJSON *message) {
    connection_send(connection, message);
    if (!connection->broker_lease)
        connection_finish(connection);
}

cJSON *connection_refusal(enum refusal refusal, const char *reason) {
    cJSON *message = message_new(MESSAGE_REFUSED);

    json_set_string(message, "reason", reason);
    json_set_string(message, "code", refusal_to_string(refusal));
    return message;
}

void connection_refuse(struct connection *connection, enum refusal refusal, const char *format,
                       ...) {
    char reason[REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);

    log_debug("refused uid %u: %s", connection->peer.uid, reason);
    connection->broker->refusals[refusal]++;
    connection_answer(connection, connection_refusal(refusal, reason));
}

bool connection_is_behind(const struct connection *connection) {
    return connection->wire.output.size > LINE_MAX_BYTES;
}

static void queue_events(struct connection *connection) {
    for (const char *line;
         (line = events_next(&connection->broker->events, &connection->event_seq));) {
        buffer_printf(&connection->wire.output, "{\"op\":\"event\",\"event\":%s}\n", line);
        mark_unsent(connection);
    }
}

void connection_follow_events(struct connection *connection, uint64_t since, bool watch) {
    /* A number from the future is from before the saved state was lost. */
    connection->event_seq = MIN(since, connection->broker->events.last);
    queue_events(connection);
    if (watch)
        list_insert_before(&connection->broker->listener.watchers, &connection->watcher_link);
    else
        connection_finish(connection);
}

static void feed_watcher(struct connection *connection) {
    if (connection->wire.output.size == 0)
        queue_events(connection);
    else if (connection->broker->events.last - connection->event_seq > WATCHER_LAG_MAX) {
        connection->broker->listener.n_dropped++;
        connection_refuse(connection, REFUSAL_LIMIT, "this watcher fell more than %d events behind",
                          WATCHER_LAG_MAX);
    }
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct connection *connection = userdata;

    if (connection->finishing)
        drop(connection);
    else
        connection_refuse(connection, REFUSAL_LIMIT, "no request came within the limit of %s",
                          FORMAT_DURATION(PATIENCE_USEC));
    return 0;
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata);

/* Most questions are answered before the connection ever needs a place in the loop. */
static int watch(struct connection *connection) {
    struct broker *broker = connection->broker;
    uint32_t events = (connection->silent || connection->finishing ? 0 : EPOLLIN) |
                      (connection->wire.output.size > 0 ? EPOLLOUT : 0);

    if (!connection->timer && (connection->finishing || !connection->asked)) {
        int r = loop_set_timer(broker->loop, &connection->timer, broker_now(broker) + PATIENCE_USEC,
                               on_timer, connection);
        if (r < 0)
            return r;
    }

    if (connection->source)
        return sd_event_source_set_io_events(connection->source, events);
    return sd_event_add_io(broker->loop, &connection->source, connection->wire.fd, events, on_io,
                           connection);
}

static void flush(struct connection *connection) {
    struct wire *wire = &connection->wire;

    connection->broker->listener.n_dropped += wire->output.failed;
    int r = wire->output.failed ? -ENOBUFS : wire_flush(wire);
    if (r > 0 && !list_is_empty(&connection->watcher_link))
        queue_events(connection);
    if (r >= 0 && !(r > 0 && connection->finishing))
        r = MIN(watch(connection), 0);
    if (r == 0)
        return;

    connection_finish(connection);
    connection_free(connection);
}

void connections_flush(struct broker *broker) {
    struct listener *listener = &broker->listener;

    if (listener->fed_seq != broker->events.last) {
        listener->fed_seq = broker->events.last;
        LIST_FOREACH(struct connection, connection, &listener->watchers, watcher_link)
            feed_watcher(connection);
    }

    while (!list_is_empty(&listener->unsent)) {
        struct connection *connection =
            CONTAINER_OF(listener->unsent.next, struct connection, unsent_link);

        list_remove(&connection->unsent_link);
        flush(connection);
    }
}

/* `echo REQUEST | socat` shuts down its side and goes on listening. That is a close only to a
 * lease that lives by its connection. */
static void handle_end_of_input(struct connection *connection) {
    const struct broker_lease *broker_lease = connection->broker_lease;

    connection->silent = true;
    mark_unsent(connection);
    if (broker_lease ? !connection->releasing &&
                           (broker_lease->grant_sent || !broker_lease_is_durable(broker_lease))
                     : !connection->asked)
        connection_finish(connection);
}

static void handle_read_error(struct connection *connection, int r) {
    if (r == -ECONNRESET) {
        handle_end_of_input(connection);
        return;
    }

    if (r == -EMSGSIZE)
        connection_refuse(connection, REFUSAL_LIMIT, "the line is too long: the limit is %s",
                          FORMAT_BYTES(LINE_MAX_BYTES));
    else if (r == -ELOOP)
        connection_refuse(connection, REFUSAL_LIMIT, "the JSON nests too deeply: the limit is %d",
                          JSON_DEPTH_MAX);
    else if (r == -ETOOMANYREFS)
        connection_refuse(connection, REFUSAL_LIMIT, "too many descriptors: the limit is %d",
                          WIRE_FDS_MAX);
    else if (r == -EBADMSG)
        connection_refuse(connection, REFUSAL_BAD_REQUEST, "the line is not a JSON object");
    connection_finish(connection);
}

/* Lines that have been read already must all be handled now: no event would announce them. */
static bool may_read_on(const struct connection *connection, int n_handled) {
    const struct buffer *input = &connection->wire.input;

    if (connection->finishing || connection->silent || connection->wire.output.failed)
        return false;
    return n_handled < MESSAGES_PER_TURN || memchr(buffer_string(input), '\n', input->size);
}

static void read_messages(struct connection *connection) {
    for (int n_handled = 0; may_read_on(connection, n_handled); n_handled++) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_read(&connection->wire, &message);
        if (r < 0)
            handle_read_error(connection, r);
        if (r <= 0)
            return;

        loop_drop(&connection->timer);
        requests_dispatch(connection, message);
        connection->asked = true;
    }
}

static int on_io(_unused_ sd_event_source *source, _unused_ int fd, uint32_t events,
                 void *userdata) {
    struct connection *connection = userdata;

    if (events & EPOLLIN)
        read_messages(connection);
    if (events & EPOLLOUT)
        mark_unsent(connection);
    if (events & (EPOLLHUP | EPOLLERR) && (connection->silent || connection->finishing))
        drop(connection);
    return 0;
}

static bool is_over_limit(const struct listener *listener, uid_t uid) {
    size_t n = 0;

    if (listener->n_connections <= CONNECTIONS_PER_USER_MAX)
        return false;
    LIST_FOREACH(struct connection, connection, &listener->connections, link)
        n += connection->peer.uid == uid;
    return n > CONNECTIONS_PER_USER_MAX;
}

/* A new descriptor is the lowest that is free, so all below it are in use. */
static bool is_among_the_last(int fd) {
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)fd + MIN(OWN_DESCRIPTORS, limit.rlim_cur / 2) >= limit.rlim_cur;
}

void connection_accept(struct broker *broker, int fd) {
    struct connection *connection = malloc(sizeof(*connection));
    struct peer peer;

    if (!connection || peer_from_socket(fd, &peer) < 0) {
        free(connection);
        (void)safe_close(fd);
        return;
    }

    *connection = (struct connection){.broker = broker, .wire = WIRE_INIT(fd), .peer = peer};
    connection->wire.line_max = LINE_MAX_BYTES;
    list_init(&connection->unsent_link);
    list_init(&connection->watcher_link);
    list_init(&connection->observer_link);
    list_insert_before(&broker->listener.connections, &connection->link);
    broker->listener.n_connections++;
    mark_unsent(connection);

    if (is_over_limit(&broker->listener, peer.uid))
        connection_refuse(connection, REFUSAL_LIMIT,
                          "too many connections: the limit is %d for each user",
                          CONNECTIONS_PER_USER_MAX);
    else if (is_among_the_last(fd))
        connection_refuse(connection, REFUSAL_LIMIT,
                          "too many connections: raise berthd's limit on open files (ulimit -Hn)");
    else
        read_messages(connection);
}
