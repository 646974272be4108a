#include "brokerd/clients/client.h"

#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>

#include "brokerd/clients/requests.h"
#include "brokerd/leases/tenant.h"
#include "brokerd/loop.h"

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

void client_free(struct client *client) {
    if (client->tenant)
        client->tenant->client = NULL;

    loop_drop(&client->source);
    loop_drop(&client->timer);
    wire_done(&client->wire);
    client->broker->listener.n_clients--;
    list_remove(&client->link);
    list_remove(&client->unsent_link);
    list_remove(&client->watcher_link);
    list_remove(&client->observer_link);
    free(client);
}

static void mark_unsent(struct client *client) {
    if (list_is_empty(&client->unsent_link))
        list_insert_before(&client->broker->listener.unsent, &client->unsent_link);
}

void client_finish(struct client *client) {
    if (client->tenant)
        tenant_disconnect(client->tenant);
    client->finishing = true;
    list_remove(&client->watcher_link);
    list_remove(&client->observer_link);
    mark_unsent(client);
}

static void drop(struct client *client) {
    buffer_done(&client->wire.output);
    client_finish(client);
}

void client_send(struct client *client, cJSON *message) {
    struct buffer *output = &client->wire.output;

    /* A failure spoils the output, and the flush then drops the client. */
    if (!client->finishing &&
        (output->size > UNSENT_MAX_BYTES || wire_queue(&client->wire, message) < 0))
        output->failed = true;
    cJSON_Delete(message);
    mark_unsent(client);
}

void client_send_first(struct client *client, cJSON *message) {
    client_send(client, message);
    list_remove(&client->unsent_link);
    list_insert_before(client->broker->listener.unsent.next, &client->unsent_link);
}

void client_answer(struct client *client, cJSON *message) {
    client_send(client, message);
    if (!client->tenant)
        client_finish(client);
}

cJSON *client_refusal(enum refusal refusal, const char *reason) {
    cJSON *message = message_new(MESSAGE_REFUSED);

    json_set_string(message, "reason", reason);
    json_set_string(message, "code", refusal_to_string(refusal));
    return message;
}

void client_refuse(struct client *client, enum refusal refusal, const char *format, ...) {
    char reason[REASON_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);

    log_debug("refused uid %u: %s", client->peer.uid, reason);
    client->broker->refusals[refusal]++;
    client_answer(client, client_refusal(refusal, reason));
}

bool client_is_behind(const struct client *client) {
    return client->wire.output.size > LINE_MAX_BYTES;
}

static void queue_events(struct client *client) {
    for (const char *line; (line = events_next(&client->broker->events, &client->event_seq));) {
        buffer_printf(&client->wire.output, "{\"op\":\"event\",\"event\":%s}\n", line);
        mark_unsent(client);
    }
}

void client_follow_events(struct client *client, uint64_t since, bool watch) {
    /* A number from the future is from before the saved state was lost. */
    client->event_seq = MIN(since, client->broker->events.last);
    queue_events(client);
    if (watch)
        list_insert_before(&client->broker->listener.watchers, &client->watcher_link);
    else
        client_finish(client);
}

static void feed_watcher(struct client *client) {
    if (client->wire.output.size == 0)
        queue_events(client);
    else if (client->broker->events.last - client->event_seq > WATCHER_LAG_MAX) {
        client->broker->listener.n_dropped++;
        client_refuse(client, REFUSAL_LIMIT, "this watcher fell more than %d events behind",
                      WATCHER_LAG_MAX);
    }
}

static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct client *client = userdata;

    if (client->finishing)
        drop(client);
    else
        client_refuse(client, REFUSAL_LIMIT, "no request came within the limit of %s",
                      FORMAT_DURATION(PATIENCE_USEC));
    return 0;
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata);

/* Most questions are answered before the connection ever needs a place in the loop. */
static int watch(struct client *client) {
    struct broker *broker = client->broker;
    uint32_t events = (client->silent || client->finishing ? 0 : EPOLLIN) |
                      (client->wire.output.size > 0 ? EPOLLOUT : 0);

    if (!client->timer && (client->finishing || !client->asked)) {
        int r = loop_set_timer(broker->loop, &client->timer, broker_now(broker) + PATIENCE_USEC,
                               on_timer, client);
        if (r < 0)
            return r;
    }

    if (client->source)
        return sd_event_source_set_io_events(client->source, events);
    return sd_event_add_io(broker->loop, &client->source, client->wire.fd, events, on_io, client);
}

static void flush(struct client *client) {
    struct wire *wire = &client->wire;

    client->broker->listener.n_dropped += wire->output.failed;
    int r = wire->output.failed ? -ENOBUFS : wire_flush(wire);
    if (r > 0 && !list_is_empty(&client->watcher_link))
        queue_events(client);
    if (r >= 0 && !(r > 0 && client->finishing))
        r = MIN(watch(client), 0);
    if (r == 0)
        return;

    client_finish(client);
    client_free(client);
}

void clients_flush(struct broker *broker) {
    struct listener *listener = &broker->listener;

    if (listener->fed_seq != broker->events.last) {
        listener->fed_seq = broker->events.last;
        LIST_FOREACH(struct client, client, &listener->watchers, watcher_link)
            feed_watcher(client);
    }

    while (!list_is_empty(&listener->unsent)) {
        struct client *client = CONTAINER_OF(listener->unsent.next, struct client, unsent_link);

        list_remove(&client->unsent_link);
        flush(client);
    }
}

/* `echo REQUEST | socat` shuts down its side and goes on listening. That is a close only to a
 * lease that lives by its connection. */
static void handle_end_of_input(struct client *client) {
    const struct tenant *tenant = client->tenant;

    client->silent = true;
    mark_unsent(client);
    if (tenant ? !client->releasing && (tenant->announced || !tenant_is_durable(tenant))
               : !client->asked)
        client_finish(client);
}

static void handle_read_error(struct client *client, int r) {
    if (r == -ECONNRESET) {
        handle_end_of_input(client);
        return;
    }

    if (r == -EMSGSIZE)
        client_refuse(client, REFUSAL_LIMIT, "the line is too long: the limit is %s",
                      FORMAT_BYTES(LINE_MAX_BYTES));
    else if (r == -ELOOP)
        client_refuse(client, REFUSAL_LIMIT, "the JSON nests too deeply: the limit is %d",
                      JSON_DEPTH_MAX);
    else if (r == -ETOOMANYREFS)
        client_refuse(client, REFUSAL_LIMIT, "too many descriptors: the limit is %d", WIRE_FDS_MAX);
    else if (r == -EBADMSG)
        client_refuse(client, REFUSAL_BAD_REQUEST, "the line is not a JSON object");
    client_finish(client);
}

/* Lines that have been read already must all be handled now: no event would announce them. */
static bool may_read_on(const struct client *client, int n_handled) {
    const struct buffer *input = &client->wire.input;

    if (client->finishing || client->silent || client->wire.output.failed)
        return false;
    return n_handled < MESSAGES_PER_TURN || memchr(buffer_string(input), '\n', input->size);
}

static void read_messages(struct client *client) {
    for (int n_handled = 0; may_read_on(client, n_handled); n_handled++) {
        _cleanup_json_ cJSON *message = NULL;

        int r = wire_read(&client->wire, &message);
        if (r < 0)
            handle_read_error(client, r);
        if (r <= 0)
            return;

        loop_drop(&client->timer);
        requests_dispatch(client, message);
        client->asked = true;
    }
}

static int on_io(_unused_ sd_event_source *source, _unused_ int fd, uint32_t events,
                 void *userdata) {
    struct client *client = userdata;

    if (events & EPOLLIN)
        read_messages(client);
    if (events & EPOLLOUT)
        mark_unsent(client);
    if (events & (EPOLLHUP | EPOLLERR) && (client->silent || client->finishing))
        drop(client);
    return 0;
}

static bool is_over_limit(const struct listener *listener, uid_t uid) {
    size_t n = 0;

    if (listener->n_clients <= CONNECTIONS_PER_USER_MAX)
        return false;
    LIST_FOREACH(struct client, client, &listener->clients, link)
        n += client->peer.uid == uid;
    return n > CONNECTIONS_PER_USER_MAX;
}

/* A new descriptor is the lowest that is free, so all below it are in use. */
static bool is_among_the_last(int fd) {
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)fd + MIN(OWN_DESCRIPTORS, limit.rlim_cur / 2) >= limit.rlim_cur;
}

void client_accept(struct broker *broker, int fd) {
    struct client *client = malloc(sizeof(*client));
    struct peer peer;

    if (!client || peer_from_socket(fd, &peer) < 0) {
        free(client);
        (void)safe_close(fd);
        return;
    }

    *client = (struct client){.broker = broker, .wire = WIRE_INIT(fd), .peer = peer};
    client->wire.line_max = LINE_MAX_BYTES;
    list_init(&client->unsent_link);
    list_init(&client->watcher_link);
    list_init(&client->observer_link);
    list_insert_before(&broker->listener.clients, &client->link);
    broker->listener.n_clients++;
    mark_unsent(client);

    if (is_over_limit(&broker->listener, peer.uid))
        client_refuse(client, REFUSAL_LIMIT, "too many connections: the limit is %d for each user",
                      CONNECTIONS_PER_USER_MAX);
    else if (is_among_the_last(fd))
        client_refuse(client, REFUSAL_LIMIT,
                      "too many connections: raise berthd's limit on open files (ulimit -Hn)");
    else
        read_messages(client);
}
