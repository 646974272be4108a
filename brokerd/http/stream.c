/* A stream keeps only its place in the broker's ring of events, so a reader that stalls costs no
 * memory. One that falls out of the ring sees a gap in the numbers. */
#include <inttypes.h>
#include <string.h>

#include "brokerd/http/server.h"

#define BLOCK_BYTES 4096

struct stream {
    struct list link; /* in web->streams */
    struct web *web;
    struct MHD_Connection *connection;
    uint64_t seq;
    struct buffer unsent;
    bool suspended;
};

static void stream_free(void *userdata) {
    struct stream *stream = userdata;

    list_remove(&stream->link);
    stream->web->n_streams--;
    buffer_done(&stream->unsent);
    free(stream);
}

static int stream_fill(struct stream *stream) {
    const struct web_source *source = &stream->web->source;

    while (stream->unsent.size < BLOCK_BYTES && !stream->unsent.failed) {
        _cleanup_json_ cJSON *event = source->event_after(source->userdata, stream->seq);
        if (!event)
            break;

        _cleanup_free_ char *line = json_format(event);
        if (!line)
            return -ENOMEM;
        stream->seq = json_get_u64(event, "seq", UINT64_MAX);
        buffer_printf(&stream->unsent, "id: %" PRIu64 "\ndata: %s\n\n", stream->seq, line);
    }
    return buffer_status(&stream->unsent);
}

static ssize_t stream_read(void *userdata, _unused_ uint64_t position, char *out, size_t capacity) {
    struct stream *stream = userdata;

    if (stream->web->stopping || stream_fill(stream) < 0)
        return MHD_CONTENT_READER_END_OF_STREAM;

    size_t size = MIN(stream->unsent.size, capacity);
    memcpy(out, buffer_string(&stream->unsent), size);
    buffer_consume(&stream->unsent, size);
    if (size == 0 && !stream->suspended) {
        stream->suspended = true;
        stream->web->httpd.MHD_suspend_connection(stream->connection);
    }
    return (ssize_t)size;
}

struct MHD_Response *stream_response(struct web *web, struct MHD_Connection *connection,
                                     uint64_t seq) {
    struct stream *stream = malloc(sizeof(*stream));
    if (!stream)
        return NULL;

    *stream = (struct stream){.web = web, .connection = connection, .seq = seq};
    list_insert_before(&web->streams, &stream->link);
    web->n_streams++;
    buffer_puts(&stream->unsent, "retry: 2000\n\n");

    struct MHD_Response *response = web->httpd.MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, BLOCK_BYTES, stream_read, stream, stream_free);
    if (!response)
        stream_free(stream);
    return response;
}

void streams_wake(struct web *web, bool ping) {
    LIST_FOREACH(struct stream, stream, &web->streams, link) {
        if (!stream->suspended)
            continue;
        stream->suspended = false;
        if (ping)
            buffer_puts(&stream->unsent, ":\n\n");
        web->httpd.MHD_resume_connection(stream->connection);
    }
}
