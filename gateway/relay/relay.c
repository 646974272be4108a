#include "gateway/relay/relay.h"

#include "common/text.h"

struct relay *relay_new(const struct relay_kind *kind, size_t size) {
    struct relay *relay = calloc(1, size);

    if (relay)
        relay->kind = kind;
    return relay;
}

void relay_free(struct relay *relay) {
    if (relay && relay->kind->done)
        relay->kind->done(relay);
    free(relay);
}

size_t event_size(const char *text, size_t size) {
    const char *end = text + size;

    for (const char *line = text; (line = memchr(line, '\n', (size_t)(end - line)));) {
        line += 1 + (line + 1 < end && line[1] == '\r');
        if (line < end && *line == '\n')
            return (size_t)(line + 1 - text);
    }
    return 0;
}

cJSON *event_parse(const char *event, size_t size) {
    _cleanup_buffer_ struct buffer data = {0};
    cJSON *json = NULL;

    for (const char *line = event, *end; (end = memchr(line, '\n', size - (size_t)(line - event)));
         line = end + 1) {
        const char *value = startswith(line, "data:");

        if (value)
            buffer_append(&data, value, (size_t)(end + 1 - value));
    }
    (void)json_parse_object(buffer_string(&data), data.size, &json);
    return json;
}

int relay_error(struct api_request *request, unsigned status, const cJSON *json, const char *text) {
    const cJSON *error = json_get(json, "error") ?: json;
    const char *message =
        cJSON_GetStringValue(error)
            ?: json_get_string(error, "message", json_get_string(error, "detail", text));

    return api_reply_error(request, status, json_get_string(error, "code", NULL),
                           json_get_string(error, "param", NULL), "%s",
                           isempty(message) ? "the engine gave no reason" : message);
}
