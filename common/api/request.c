#include "common/api/request.h"

#include <stdarg.h>
#include <string.h>

#include "common/api/body.h"

int api_reply(struct api_request *request, unsigned status, const char *json_text) {
    struct buffer *headers = &request->exchange->reply_headers;

    if (status == HTTP_UNAVAILABLE && !http_headers_find(headers, "Retry-After"))
        http_headers_add(headers, "Retry-After", API_RETRY_AFTER_SECONDS);
    request->failed = status >= HTTP_BAD_REQUEST;
    http_exchange_begin(request->exchange,
                        (struct http_reply_head){status, "application/json", false});
    return http_exchange_write(request->exchange, json_text, strlen(json_text));
}

int api_reply_json(struct api_request *request, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_reply(request, HTTP_OK, text) : -ENOMEM;
}

int api_stream_bytes(struct api_request *request, const char *data, size_t size) {
    if (!request->streaming)
        http_exchange_begin(request->exchange,
                            (struct http_reply_head){HTTP_OK, request->dialect->stream_type, true});
    request->streaming = true;
    request->streamed_usec = now_usec(CLOCK_MONOTONIC);
    return http_exchange_write(request->exchange, data, size);
}

int api_stream_heartbeat(struct api_request *request) {
    const char *heartbeat = request->dialect->heartbeat;
    return api_stream_bytes(request, heartbeat, strlen(heartbeat));
}

int api_stream(struct api_request *request, const char *name, const char *data) {
    _cleanup_buffer_ struct buffer event = {0};

    request->dialect->write_event(name, data, &event);
    return buffer_status(&event) ?: api_stream_bytes(request, event.data, event.size);
}

int api_stream_json(struct api_request *request, const char *name, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_stream(request, name, text) : -ENOMEM;
}

int api_reply_error(struct api_request *request, unsigned status, const char *code,
                    const char *parameter, const char *format, ...) {
    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    request->dialect->write_error(
        &(struct api_error){status, code, parameter, message,
                            request->streaming ? &request->position : NULL},
        json);

    if (request->streaming) {
        (void)api_stream_json(request, request->dialect->error_event, json);
        request->failed = true;
    } else {
        _cleanup_free_ char *text = json_format(json);
        (void)api_reply(request, status, text ?: "");
    }
    return -ECANCELED;
}

int api_request_parse(struct api_request *request) {
    struct http_exchange *exchange = request->exchange;

    if (exchange->body_too_large)
        return api_reply_error(request, HTTP_CONTENT_TOO_LARGE, NULL, NULL,
                               "the request is larger than %s",
                               FORMAT_BYTES(exchange->body_max_bytes));

    int r = buffer_status(&exchange->body) ?: api_body_parse(&exchange->body, &request->json);
    switch (r) {
    case -EBADMSG:
        if (http_exchange_header(exchange, "Content-Encoding"))
            return api_reject(request, NULL, "a request with a Content-Encoding is not supported");
        return api_reject(request, NULL, "the request is not a valid JSON object");
    case -ELOOP:
        return api_reject(request, NULL, "the request nests more than %d deep", JSON_DEPTH_MAX);
    case -E2BIG:
        return api_reply_error(request, HTTP_CONTENT_TOO_LARGE, NULL, NULL,
                               "the request holds more than %d JSON values, token ids aside",
                               API_BODY_VALUES_MAX);
    default:
        return r;
    }
}

int api_request_read_fields(struct api_request *request, const struct json_field *fields,
                            void *target) {
    struct error error;

    for (; fields->key; fields++) {
        const struct json_field one[] = {*fields, {0}};

        if (json_read_fields(request->json, one, target, &error) < 0)
            return api_reject(request, fields->key, "%s", error.message);
    }
    return 0;
}

void api_request_end(struct api_request *request, int result) {
    if (result < 0 && !request->failed)
        (void)api_reply_error(request, HTTP_INTERNAL_ERROR, NULL, NULL, "%s", strerror(-result));

    http_exchange_finish(request->exchange);
    http_exchange_unref(TAKE_PTR(request->exchange));
    cJSON_Delete(TAKE_PTR(request->json));
}
