#include "gateway/relay/responses.h"

#include "common/random.h"
#include "common/text.h"

#define CREATED "response.created"

static struct responses_relay *relay_of(struct relay *base) {
    return CONTAINER_OF(base, struct responses_relay, base);
}

static cJSON *new_response(void) {
    cJSON *response = cJSON_CreateObject();
    char id[sizeof("resp_") + KEY_SIZE] = "resp_";

    (void)key_generate(id + strlen(id));
    json_set_string(response, "id", id);
    json_set_string(response, "object", "response");
    json_set_int(response, "created_at", time(NULL));
    json_set_string(response, "status", "in_progress");
    json_set_array(response, "output");
    return response;
}

static int send_event(struct responses_relay *relay, struct api_request *request, cJSON *event) {
    cJSON_DeleteItemFromObjectCaseSensitive(event, "sequence_number");
    json_set_u64(event, "sequence_number", relay->n_events++);
    return api_stream_json(request, json_get_string(event, "type", NULL), event);
}

static int beat(struct relay *base, struct api_request *request) {
    struct responses_relay *relay = relay_of(base);
    _cleanup_json_ cJSON *event = cJSON_CreateObject();

    json_set_string(event, "type", relay->response ? "response.in_progress" : CREATED);
    relay->response = relay->response ?: new_response();
    relay->has_beaten = true;
    json_set(event, "response", cJSON_Duplicate(relay->response, true));
    return send_event(relay, request, event);
}

static int take_event(struct relay *base, struct api_request *request, const char *text,
                      size_t size) {
    struct responses_relay *relay = relay_of(base);
    _cleanup_json_ cJSON *event =
        relay->has_beaten || !relay->response ? event_parse(text, size) : NULL;
    cJSON *response = json_get(event, "response");

    if (!relay->has_beaten || !event) {
        relay->response = relay->response ?: cJSON_Duplicate(response, true);
        relay->n_events += *text != ':';
        return api_stream_bytes(request, text, size);
    }
    if (streq(json_get_string(event, "type", ""), CREATED))
        return 0;
    if (cJSON_IsObject(response)) {
        cJSON_DeleteItemFromObjectCaseSensitive(response, "id");
        json_set_string(response, "id", json_get_string(relay->response, "id", NULL));
    }
    return send_event(relay, request, event);
}

static void done(struct relay *base) {
    cJSON_Delete(relay_of(base)->response);
}

const struct relay_kind responses_relay_kind = {
    .beat = beat, .take_event = take_event, .done = done};
