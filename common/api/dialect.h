/* A dialect is one vendor's way to send a key, to word an error and to frame a stream. Each route
 * names its dialect, so the rest of the server needs to know none of them. */
#pragma once

#include "common/http/exchange.h"
#include "common/json.h"

/* How far a stream has come, in a dialect that repeats a reply's id and numbers its events. */
struct api_stream_position {
    char reply_id[128];
    uint64_t n_events;
};

struct api_error {
    unsigned status;
    const char *code;      /* for programs; may be NULL */
    const char *parameter; /* the member of the request that is wrong; may be NULL */
    const char *message;
    const struct api_stream_position *stream; /* NULL unless the error ends a stream */
};

struct api_dialect {
    bool (*authorize)(const struct http_exchange *exchange, const char *key);
    const char *key_hint; /* how to send the key, for the error when it is missing */

    /* Fills an empty object. It becomes the reply, or the last event of a stream that has begun. */
    void (*write_error)(const struct api_error *error, cJSON *out);

    const char *stream_type; /* the Content-Type of a stream */
    /* Frames one line of data. `name` may be NULL. */
    void (*write_event)(const char *name, const char *data, struct buffer *out);
    const char *error_event; /* the name of a stream's event for an error; may be NULL */
    const char *heartbeat;   /* a framed sign of life, which no client takes for output */
};

extern const struct api_dialect api_dialect_openai;
extern const struct api_dialect api_dialect_responses; /* OpenAI's too, but for its streams */
extern const struct api_dialect api_dialect_anthropic;

/* A response of the Responses API with no output, and with neutral values for all else that its
 * clients require. */
cJSON *api_empty_response(const char *id, const char *status);
