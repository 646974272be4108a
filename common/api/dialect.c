#include "common/api/dialect.h"

#include "common/http/bearer.h"

static bool authorize_bearer(const struct http_exchange *exchange, const char *key) {
    return http_bearer_matches(http_exchange_header(exchange, "Authorization"), key);
}

static void write_server_sent_event(const char *name, const char *data, struct buffer *out) {
    if (name)
        buffer_printf(out, "event: %s\n", name);
    buffer_printf(out, "data: %s\n\n", data);
}

static void set_string_or_null(cJSON *object, const char *key, const char *value) {
    if (value)
        json_set_string(object, key, value);
    else
        json_set(object, key, cJSON_CreateNull());
}

static const char *openai_error_type(unsigned status) {
    if (status == HTTP_UNAUTHORIZED)
        return "authentication_error";
    return status < HTTP_INTERNAL_ERROR ? "invalid_request_error" : "server_error";
}

static void write_openai_error(const struct api_error *error, cJSON *out) {
    cJSON *json = json_set_object(out, "error");

    json_set_string(json, "message", error->message);
    json_set_string(json, "type", openai_error_type(error->status));
    set_string_or_null(json, "param", error->parameter);
    set_string_or_null(json, "code", error->code);
}

const struct api_dialect api_dialect_openai = {
    .authorize = authorize_bearer,
    .key_hint = "send \"Authorization: Bearer KEY\"",
    .write_error = write_openai_error,
    .stream_type = "text/event-stream",
    .write_event = write_server_sent_event,
};
