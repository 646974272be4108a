/* Replies, streams and errors, written into an exchange's memory. */

#include <stdarg.h>
#include <sys/eventfd.h>

#include "common/api/internal.h"

int api_reply(struct api_request *request, unsigned status, const char *json_text) {
    struct exchange *exchange = exchange_of(request);

    LOCKED(exchange->request.server);
    exchange->status = status;
    exchange->failed = status >= MHD_HTTP_BAD_REQUEST;
    buffer_done(&exchange->output);
    buffer_puts(&exchange->output, json_text);
    return buffer_status(&exchange->output);
}

int api_reply_json(struct api_request *request, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_reply(request, MHD_HTTP_OK, text) : -ENOMEM;
}

int api_stream(struct api_request *request, const char *data) {
    struct exchange *exchange = exchange_of(request);
    int r;

    {
        LOCKED(exchange->request.server);
        exchange->status = MHD_HTTP_OK;
        exchange->streaming = true;
        buffer_printf(&exchange->output, "data: %s\n\n", data);
        r = buffer_status(&exchange->output);
    }
    (void)eventfd_write(exchange->output_fd, 1);
    return r;
}

int api_stream_json(struct api_request *request, const cJSON *json) {
    _cleanup_free_ char *text = json_format(json);
    return text ? api_stream(request, text) : -ENOMEM;
}

static const char *error_type(unsigned status) {
    if (status == MHD_HTTP_UNAUTHORIZED)
        return "authentication_error";
    return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "server_error";
}

static void set_string_or_null(cJSON *object, const char *key, const char *value) {
    if (value)
        json_set_string(object, key, value);
    else
        json_set(object, key, cJSON_CreateNull());
}

int api_reply_error(struct api_request *request, unsigned status, const char *code,
                    const char *parameter, const char *format, ...) {
    struct exchange *exchange = exchange_of(request);
    char message[1024];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    cJSON *error = json_set_object(json, "error");
    json_set_string(error, "message", message);
    json_set_string(error, "type", error_type(status));
    set_string_or_null(error, "param", parameter);
    set_string_or_null(error, "code", code);

    if (exchange->streaming) {
        (void)api_stream_json(request, json);
        exchange->failed = true;
    } else {
        _cleanup_free_ char *text = json_format(json);
        (void)api_reply(request, status, text ?: "");
    }
    return -ECANCELED;
}
