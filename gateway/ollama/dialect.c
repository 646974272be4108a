#include "gateway/ollama/dialect.h"

static bool authorize(const struct http_exchange *exchange, const char *key) {
    return api_dialect_openai.authorize(exchange, key);
}

static void write_error(const struct api_error *error, cJSON *out) {
    json_set_string(out, "error", error->message);
}

static void write_line(_unused_ const char *name, const char *data, struct buffer *out) {
    buffer_printf(out, "%s\n", data);
}

const struct api_dialect api_dialect_ollama = {
    .authorize = authorize,
    .key_hint = "send \"Authorization: Bearer KEY\", or start the server with --no-key",
    .write_error = write_error,
    .stream_type = "application/x-ndjson",
    .write_event = write_line,
};
