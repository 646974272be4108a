#include "gateway/relay/responses.h"

#include "common/random.h"
#include "common/text.h"

#define CREATED "response.created"

static struct responses_relay *relay_of(struct relay *base) {
    return CONTAINER_OF(base, struct responses_relay, base);
}

static cJSON *new_response(void) {
    char id[sizeof("resp_") + KEY_SIZE] = "resp_";

    (void)key_generate(id + strlen(id));
    return api_empty_response(id, "in_progress");
}

/* Takes the response, which may be NULL. */
static void remember(struct responses_relay *relay, struct api_request *request, cJSON *response) {
    relay->response = response;
    TEXT_COPY(request->position.reply_id, json_get_string(response, "id", ""));
}

static int send_event(struct api_request *request, cJSON *event) {
    cJSON_DeleteItemFromObjectCaseSensitive(event, "sequence_number");
    json_set_u64(event, "sequence_number", request->position.n_events++);
    return api_stream_json(request, json_get_string(event, "type", NULL), event);
}

static int beat(struct relay *base, struct api_request *request) {
    struct responses_relay *relay = relay_of(base);
    _cleanup_json_ cJSON *event = cJSON_CreateObject();

    json_set_string(event, "type", relay->response ? "response.in_progress" : CREATED);
    if (!relay->response)
        remember(relay, request, new_response());
    relay->has_beaten = true;
    json_set(event, "response", cJSON_Duplicate(relay->response, true));
    return send_event(request, event);
}

static int take_event(struct relay *base, struct api_request *request, const char *text,
                      size_t size) {
    struct responses_relay *relay = relay_of(base);
    _cleanup_json_ cJSON *event =
        relay->has_beaten || !relay->response ? event_parse(text, size) : NULL;
    cJSON *response = json_get(event, "response");

    if (!relay->has_beaten || !event) {
        if (!relay->response)
            remember(relay, request, cJSON_Duplicate(response, true));
        request->position.n_events += *text != ':';
        return api_stream_bytes(request, text, size);
    }
    if (streq(json_get_string(event, "type", ""), CREATED))
        return 0;
    if (cJSON_IsObject(response)) {
        cJSON_DeleteItemFromObjectCaseSensitive(response, "id");
        json_set_string(response, "id", json_get_string(relay->response, "id", NULL));
    }
    return send_event(request, event);
}

static void done(struct relay *base) {
    cJSON_Delete(relay_of(base)->response);
}

const struct relay_kind responses_relay_kind = {
    .beat = beat, .take_event = take_event, .done = done};
