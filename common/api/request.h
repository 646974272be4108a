/* One request to the API, and the ways to answer it. One thread uses a request at a time. */
#pragma once

#include "common/api/dialect.h"

#define API_RETRY_AFTER_SECONDS "5" /* for a 503 that has no better figure */

struct api_request {
    struct http_exchange *exchange;
    const struct api_dialect *dialect;
    cJSON *json;                         /* the body of a POST, which is an object */
    bool streaming;                      /* the client has been sent part of the reply */
    bool failed;                         /* the reply is an error, or ends with one */
    struct api_stream_position position; /* kept by whoever writes the stream, for an error */
    usec_t streamed_usec;                /* when the stream was last written to */
};

/* Whether the client has hung up. */
static inline bool api_request_is_abandoned(const struct api_request *request) {
    return http_exchange_is_abandoned(request->exchange);
}

/* Parses the body into `json`, or replies with what is wrong with it. */
int api_request_parse(struct api_request *request);
/* json_read_fields() on the body. A field that is wrong is named in an error reply. */
int api_request_read_fields(struct api_request *request, const struct json_field *fields,
                            void *target);

/* Ends the reply, and frees what the request holds. If `result` is a negative errno and no error
 * has been sent, the client gets a 500. */
void api_request_end(struct api_request *request, int result);

/* A reply is either one JSON document or a stream of events. These return 0 or -ENOMEM. */
int api_reply(struct api_request *request, unsigned status, const char *json_text);
int api_reply_json(struct api_request *request, const cJSON *json);
/* `name` is the event's type and may be NULL. `data` is one line. */
int api_stream(struct api_request *request, const char *name, const char *data);
int api_stream_json(struct api_request *request, const char *name, const cJSON *json);
/* Streams bytes that are already framed as events, such as an engine's. */
int api_stream_bytes(struct api_request *request, const char *data, size_t size);
/* Streams the dialect's heartbeat. */
int api_stream_heartbeat(struct api_request *request);

/* Replies with an error in the request's dialect. If a stream has begun, the error is its last
 * event. `code` and `parameter` may be NULL. Returns -ECANCELED. */
int api_reply_error(struct api_request *request, unsigned status, const char *code,
                    const char *parameter, const char *format, ...) _printf_(5, 6);
#define api_reject(request, parameter, ...) \
    api_reply_error(request, HTTP_BAD_REQUEST, NULL, parameter, __VA_ARGS__)
#define api_reject_unsupported(request, parameter, ...) \
    api_reply_error(request, HTTP_BAD_REQUEST, "unsupported_parameter", parameter, __VA_ARGS__)
