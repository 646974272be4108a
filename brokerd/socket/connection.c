#include "brokerd/socket/connection.h"

#include "brokerd/loop.h"

#include <stdarg.h>
#include <string.h>

#define REASON_MAX_BYTES 512
#define LINE_MAX_BYTES (64 * KIB)

/* For a new client to say something, and for a finished one to read what is left. */
#define PATIENCE_USEC (5 * USEC_PER_SEC)
/* A client that lets this much pile up has stopped reading. */
#define UNSENT_MAX_BYTES MIB
/* So that one client that talks without pause cannot keep the loop to itself. */
#define MESSAGES_PER_TURN 16

static void connection_free(struct connection *connection) {
    loop_drop(&connection->source);
    loop_drop(&connection->timer);
    wire_done(&connection->wire);
    connection->quota->queued_bytes -= connection->charged_bytes;
    connection->quota->n_descriptors -= connection->charged_descriptors;
    quota_drop(connection->quota);
    list_remove(&connection->link);
    list_remove(&connection->unsent_link);
    free(connection);
}

void connections_init(struct connections *set) {
    list_init(&set->all);
    list_init(&set->quotas);
    list_init(&set->unsent);
}

static void mark_unsent(struct connection *connection) {
    if (list_is_empty(&connection->unsent_link))
        list_insert_before(&connection->set->unsent, &connection->unsent_link);
}

void connection_finish(struct connection *connection) {
    const struct connection_role *role = TAKE_PTR(connection->role);

    connection->finishing = true;
    mark_unsent(connection);
    if (role && role->on_close)
        role->on_close(connection->subject);
}

void connections_done(struct connections *set) {
    LIST_FOREACH(struct connection, connection, &set->all, link) {
        connection_finish(connection);
        connection_free(connection);
    }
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
    list_insert_before(connection->set->unsent.next, &connection->unsent_link);
}

void connection_send_raw(struct connection *connection, enum message_op op, const char *key,
                         const char *value) {
    buffer_printf(&connection->wire.output, "{\"op\":\"%s\",\"%s\":%s}\n", message_op_to_string(op),
                  key, value);
    mark_unsent(connection);
}

void connection_answer(struct connection *connection, cJSON *message) {
    connection_send(connection, message);
    if (!connection->role || !connection->role->outlasts_answers)
        connection_finish(connection);
}

cJSON *refusal_message(enum refusal refusal, const char *reason) {
    cJSON *message = message_new(MESSAGE_REFUSED);

    json_set_string(message, "reason", reason);
    json_set_string(message, "code", refusal_to_string(refusal));
    return message;
}

void connection_refuse(struct connection *connection, enum refusal refusal, const char *format,
                       ...) {
    char reason[REASON_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);

    log_debug("refused uid %u: %s", connection->peer.uid, reason);
    connection->set->n_refusals[refusal]++;
    connection_answer(connection, refusal_message(refusal, reason));
}

bool connection_is_behind(const struct connection *connection) {
    return connection->wire.output.size > LINE_MAX_BYTES;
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
    sd_event *loop = connection->set->loop;
    bool reading = !connection->silent && !connection->finishing && !connection->paused;
    uint32_t events = (reading ? EPOLLIN : 0) | (connection->wire.output.size > 0 ? EPOLLOUT : 0);

    /* Even with no events asked for, a hang-up would wake the loop again and again. */
    if (connection->paused && events == 0) {
        loop_drop(&connection->source);
        return 0;
    }

    if (!connection->timer && (connection->finishing || connection->n_messages == 0)) {
        int r = loop_set_timer(loop, &connection->timer, now_usec(CLOCK_MONOTONIC) + PATIENCE_USEC,
                               on_timer, connection);
        if (r < 0)
            return r;
    }

    if (connection->source)
        return sd_event_source_set_io_events(connection->source, events);
    return sd_event_add_io(loop, &connection->source, connection->wire.fd, events, on_io,
                           connection);
}

/* Returns false if what the connection holds has taken its user over the quota. */
static bool charge(struct connection *connection) {
    const struct wire *wire = &connection->wire;
    struct quota *quota = connection->quota;
    size_t bytes = wire->input.size + wire->output.size;
    bool grew = bytes > connection->charged_bytes || wire->n_fds > connection->charged_descriptors;

    quota->queued_bytes += bytes - connection->charged_bytes;
    quota->n_descriptors += wire->n_fds - connection->charged_descriptors;
    connection->charged_bytes = bytes;
    connection->charged_descriptors = wire->n_fds;
    return !grew || !quota_is_exceeded(quota, &connection->peer);
}

static void flush(struct connection *connection) {
    struct wire *wire = &connection->wire;

    connection->set->n_dropped += wire->output.failed;
    int r = wire->output.failed ? -ENOBUFS : wire_flush(wire);
    if (r >= 0 && !charge(connection)) {
        connection->set->n_dropped++;
        r = -ENOBUFS;
    }
    if (r > 0 && connection->role && connection->role->on_drained)
        connection->role->on_drained(connection->subject);
    if (r >= 0 && !(r > 0 && connection->finishing))
        r = MIN(watch(connection), 0);
    if (r == 0)
        return;

    drop(connection);
    list_remove(&connection->unsent_link);
    if (connection->paused)
        loop_drop(&connection->source);
    else
        connection_free(connection);
}

void connections_flush(struct connections *set) {
    while (!list_is_empty(&set->unsent)) {
        struct connection *connection =
            CONTAINER_OF(set->unsent.next, struct connection, unsent_link);

        list_remove(&connection->unsent_link);
        flush(connection);
    }
}

static void handle_end_of_input(struct connection *connection) {
    const struct connection_role *role = connection->role;

    connection->silent = true;
    mark_unsent(connection);
    if (!role || (role->outlasts_input && !role->outlasts_input(connection->subject)))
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

    if (connection->finishing || connection->silent || connection->paused ||
        connection->wire.output.failed)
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
        connection->n_messages++;
        connection->set->on_message(connection->set->userdata, connection, message);
    }
}

void connection_pause(struct connection *connection) {
    connection->paused = true;
    mark_unsent(connection);
}

void connection_resume(struct connection *connection) {
    connection->paused = false;
    mark_unsent(connection);
    read_messages(connection);
}

static int on_io(_unused_ sd_event_source *source, _unused_ int fd, uint32_t events,
                 void *userdata) {
    struct connection *connection = userdata;

    if (events & EPOLLIN)
        read_messages(connection);
    mark_unsent(connection); /* the flush also charges what has been read */
    if (events & (EPOLLHUP | EPOLLERR) && (connection->silent || connection->finishing))
        drop(connection);
    return 0;
}

void connections_accept(struct connections *set, int fd) {
    struct connection *connection = malloc(sizeof(*connection));
    struct quota *quota;
    struct error error;
    struct peer peer;

    if (!connection || peer_from_socket(fd, &peer) < 0 ||
        !(quota = quota_take(&set->quotas, peer.uid))) {
        free(connection);
        (void)safe_close(fd);
        return;
    }

    *connection =
        (struct connection){.set = set, .wire = WIRE_INIT(fd), .peer = peer, .quota = quota};
    connection->wire.line_max = LINE_MAX_BYTES;
    list_init(&connection->unsent_link);
    list_insert_before(&set->all, &connection->link);

    mark_unsent(connection);

    if (quota_check_connection(quota, &peer, fd, &error) < 0)
        connection_refuse(connection, REFUSAL_LIMIT, "%s", error.message);
    else
        read_messages(connection);
}
