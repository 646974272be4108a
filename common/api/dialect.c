#include "common/api/dialect.h"

#include "common/http/bearer.h"
#include "common/random.h"
#include "common/text.h"

#define COMMENT_EVENT ": keep-alive\n\n"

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
    .heartbeat = COMMENT_EVENT,
};

cJSON *api_empty_response(const char *id, const char *status) {
    cJSON *response = cJSON_Parse(
        "{\"object\":\"response\",\"model\":\"\",\"output\":[],\"error\":null,\"metadata\":{},"
        "\"incomplete_details\":null,\"instructions\":null,\"temperature\":null,\"top_p\":null,"
        "\"tools\":[],\"tool_choice\":\"auto\",\"parallel_tool_calls\":true}");

    json_set_string(response, "id", id);
    json_set_string(response, "status", status);
    json_set_int(response, "created_at", time(NULL));
    return response;
}

/* Codex shortens its conversation for the first of these, and tries again only for the last. */
static const char *response_error_code(const struct api_error *error) {
    if (error->code && streq(error->code, "context_length_exceeded"))
        return error->code;
    return error->status < HTTP_INTERNAL_ERROR ? "invalid_prompt" : "server_error";
}

/* Codex reads an error only from a failed response. OpenAI's packages read it only from a member
 * named `error`. So the event has both. */
static void write_responses_error(const struct api_error *error, cJSON *out) {
    write_openai_error(error, out);
    if (!error->stream)
        return;

    cJSON *response = api_empty_response(error->stream->reply_id, "failed");
    cJSON_DeleteItemFromObjectCaseSensitive(response, "error");
    cJSON *json = json_set_object(response, "error");
    json_set_string(json, "code", response_error_code(error));
    json_set_string(json, "message", error->message);

    json_set_string(out, "type", "response.failed");
    json_set_u64(out, "sequence_number", error->stream->n_events);
    json_set(out, "response", response);
}

const struct api_dialect api_dialect_responses = {
    .authorize = authorize_bearer,
    .key_hint = "send \"Authorization: Bearer KEY\"",
    .write_error = write_responses_error,
    .error_event = "response.failed",
    .stream_type = "text/event-stream",
    .write_event = write_server_sent_event,
    .heartbeat = COMMENT_EVENT,
};

static bool authorize_anthropic(const struct http_exchange *exchange, const char *key) {
    const char *offered = http_exchange_header(exchange, "x-api-key");
    return (offered && key_matches(key, offered)) || authorize_bearer(exchange, key);
}

static const char *anthropic_error_type(unsigned status) {
    switch (status) {
    case HTTP_UNAUTHORIZED:
        return "authentication_error";
    case HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case HTTP_UNAVAILABLE:
        return "overloaded_error";
    default:
        return status < HTTP_INTERNAL_ERROR ? "invalid_request_error" : "api_error";
    }
}

static void write_anthropic_error(const struct api_error *error, cJSON *out) {
    /* Claude Code shortens its conversation only if the message has these words. */
    bool overflows = error->code && streq(error->code, "context_length_exceeded");
    _cleanup_free_ char *message =
        text_format("%s%s", overflows ? "prompt is too long: " : "", error->message);

    json_set_string(out, "type", "error");
    cJSON *json = json_set_object(out, "error");
    json_set_string(json, "type", anthropic_error_type(error->status));
    json_set_string(json, "message", message ?: error->message);
}

const struct api_dialect api_dialect_anthropic = {
    .authorize = authorize_anthropic,
    .key_hint = "send \"x-api-key: KEY\" or \"Authorization: Bearer KEY\"",
    .write_error = write_anthropic_error,
    .error_event = "error",
    .stream_type = "text/event-stream",
    .write_event = write_server_sent_event,
    .heartbeat = "event: ping\ndata: {\"type\":\"ping\"}\n\n",
};
