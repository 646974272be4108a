#include "inference/server/service/chat-request.h"

#include <limits.h>
#include <math.h>
#include <sys/random.h>

#include "common/text.h"
#include "inference/chat/calls/tools.h"

#define STOP_MAX_BYTES 1024

static double recommended(const struct gguf *gguf, const char *key, double max, double fallback) {
    float value;

    if (gguf_get_float(gguf, key, GGUF_OPTIONAL, &value, NULL) > 0 && value >= 0 && value <= max)
        return value;
    return fallback;
}

/* The fallbacks are llama.cpp's, because people know their models' behaviour under those. */
int chat_request_init(struct chat_request *chat, const struct service *service) {
    const struct gguf *gguf = service->gguf;
    uint32_t top_k = 40;

    (void)gguf_get_u32(gguf, "general.sampling.top_k", GGUF_OPTIONAL, &top_k, NULL);
    *chat = (struct chat_request){cJSON_CreateArray(), .max_tokens = -1, .max_thinking_tokens = -1,
                                  .n_choices = 1};
    chat->ignored = json_set_array(chat->scratch, NULL);
    chat->conversation.variables = chat->variables = json_set_object(chat->scratch, NULL);
    chat->conversation.max_tokens = service_count_limit(service);
    chat->sampling = (struct sampling){
        .temperature = recommended(gguf, "general.sampling.temp", 100, 0.8),
        .top_k = (int)MIN(top_k, INT_MAX),
        .top_p = recommended(gguf, "general.sampling.top_p", 1, 0.95),
        .min_p = recommended(gguf, "general.sampling.min_p", 1, 0.05),
        .repeat_penalty = 1,
        .repeat_last_n = 64,
    };
    return getrandom(&chat->sampling.seed, sizeof(uint64_t), 0) < 0 ? negative_errno() : 0;
}

void chat_request_done(struct chat_request *chat) {
    cJSON_Delete(chat->scratch);
    tokens_done(&chat->prompt);
    free(chat->biases);
}

#define MEMBER(name) offsetof(struct sampling, name)

static const struct ranged {
    const char *key;
    size_t offset;
    double min, max;
} ranged[] = {
    {"temperature", MEMBER(temperature), 0, 100},
    {"top_p", MEMBER(top_p), 0, 1},
    {"min_p", MEMBER(min_p), 0, 1},
    {"repetition_penalty", MEMBER(repeat_penalty), 0.01, 100},
    {"repeat_penalty", MEMBER(repeat_penalty), 0.01, 100},
    {"presence_penalty", MEMBER(presence_penalty), -2, 2},
    {"frequency_penalty", MEMBER(frequency_penalty), -2, 2},
};

static int read_ranged(struct api_request *request, const struct ranged *row,
                       struct sampling *sampling) {
    double *member = (double *)((char *)sampling + row->offset);

    if (!json_get(request->json, row->key))
        return 0;

    *member = json_get_double(request->json, row->key, NAN);
    if (*member >= row->min && *member <= row->max)
        return 0;
    return api_reject(request, row->key, "%s must be a number from %g to %g", row->key, row->min,
                      row->max);
}

/* A double cannot tell large seeds apart, so those are read from the spelling that the body's
 * parser has kept. */
static int read_seed(struct api_request *request, struct chat_request *chat) {
    const cJSON *given = json_get(request->json, "seed");
    double seed = given ? json_get_double(request->json, "seed", NAN) : -1;

    if (seed != trunc(seed) || seed < -0x1p63 || seed > 0x1p64)
        return api_reject(request, "seed", "seed must be an integer of up to 64 bits");
    if (given && given->valuestring && !strpbrk(given->valuestring, ".eE"))
        chat->sampling.seed = strtoull(given->valuestring, NULL, 10);
    else if (seed != -1)
        chat->sampling.seed = seed < 0 ? -(uint64_t)-seed : (uint64_t)fmin(seed, 0x1p64 - 0x1p11);
    return 0;
}

int chat_request_read_sampling(struct chat_request *chat, struct api_request *request) {
    static const struct json_field fields[] = {
        {"top_k", JSON_FIELD_INT, MEMBER(top_k), false},
        {"repeat_last_n", JSON_FIELD_INT, MEMBER(repeat_last_n), false},
        {0},
    };

    int r = api_request_read_fields(request, fields, &chat->sampling);
    for (size_t i = 0; r == 0 && i < ELEMENTSOF(ranged); i++)
        r = read_ranged(request, &ranged[i], &chat->sampling);
    return r ?: read_seed(request, chat);
}

int chat_request_read_limit(struct api_request *request, const char *parameter, const cJSON *value,
                            int *limit) {
    double count = value ? cJSON_GetNumberValue(value) : -1;

    if (count != trunc(count) || count < -1)
        return api_reject(request, parameter, "%s must be a whole number, or -1", parameter);
    if (count >= 0)
        *limit = (int)fmin(count, INT_MAX);
    return 0;
}

int chat_request_read_max_tokens(struct chat_request *chat, struct api_request *request,
                                 const char *key) {
    return chat_request_read_limit(request, key, json_get(request->json, key), &chat->max_tokens);
}

int chat_request_read_stops(struct chat_request *chat, struct api_request *request,
                            const char *key) {
    const cJSON *stop = json_get(request->json, key);
    bool several = cJSON_IsArray(stop);
    size_t count = 0;

    for (stop = several ? stop->child : stop; stop; stop = several ? stop->next : NULL) {
        if (!cJSON_IsString(stop) || strlen(stop->valuestring) > STOP_MAX_BYTES ||
            count == CHAT_STOPS_MAX)
            return api_reject(request, key, "%s must be up to %d strings of up to %d bytes", key,
                              CHAT_STOPS_MAX, STOP_MAX_BYTES);
        if (!isempty(stop->valuestring))
            chat->stops[count++] = stop->valuestring;
    }
    return 0;
}

int chat_request_offer_tools(struct chat_request *chat, struct api_request *request,
                             const cJSON *tools, enum tool_mode mode, const cJSON *callable) {
    bool has_callable = cJSON_GetArrayItem(callable ?: tools, 0);
    const cJSON *name;
    struct error error;

    if (tools_check(tools, &error) < 0)
        return api_reject(request, "tools", "%s", error.message);
    if (cJSON_GetArraySize(callable) > SCHEMA_CHOICES_MAX)
        return api_reject(request, "tool_choice", "tool_choice names more than %d tools",
                          SCHEMA_CHOICES_MAX);
    cJSON_ArrayForEach(name, callable)
        if (!tools_find(tools, name->valuestring))
            return api_reject(request, "tool_choice",
                              "tool_choice names \"%.256s\", which is not among the tools",
                              name->valuestring);
    if (mode == TOOLS_REQUIRED && !has_callable)
        return api_reject(request, "tool_choice", "tool_choice asks for a call, but of no tool");

    if (mode != TOOLS_NONE && has_callable)
        chat->conversation.tools = tools;
    chat->rules.callable = callable;
    chat->rules.must_call = mode == TOOLS_REQUIRED;
    return 0;
}

int chat_request_read_format(struct chat_request *chat, struct api_request *request,
                             const char *parameter, const cJSON *format) {
    const char *type = json_get_string(format, "type", "text");
    const cJSON *schema = json_get(json_get(format, "json_schema") ?: format, "schema");

    if (!format || (cJSON_IsObject(format) && streq(type, "text")))
        return 0;
    if (json_get(json_get(format, "json_schema") ?: format, "description"))
        ignored_add(chat->ignored, parameter, ".description");
    if (!streq(type, "json_object") && !(streq(type, "json_schema") && schema))
        return api_reject(request, parameter,
                          "%s must have the type text, json_object, or json_schema and a schema",
                          parameter);

    chat->wants_json = true;
    chat->rules.answer_schema = schema;
    chat->schema_parameter = parameter;
    return 0;
}

void chat_request_set_effort(struct chat_request *chat, const char *effort) {
    json_set_string(chat->variables, "reasoning_effort", effort);
    if (effort)
        json_set_bool(chat->variables, "enable_thinking", !streq(effort, "none"));
}

int chat_request_render(const struct chat_request *chat, const struct service *service,
                        struct api_request *request, struct chat_turn *turn) {
    struct error error;

    if (!cJSON_IsArray(chat->scratch) || !cJSON_IsObject(chat->variables))
        return -ENOMEM;

    int r = chat_render(service->chat, &chat->conversation, turn, &error);
    if (r == -EMSGSIZE)
        return service_refuse_past(service, request, chat->parameter,
                                   engine_context_length(service->engine));
    if (r != -EINVAL && r != -EOPNOTSUPP)
        return r;
    return api_reply_error(request, HTTP_BAD_REQUEST, r == -EINVAL ? NULL : "unsupported_template",
                           chat->parameter, "%s", error.message);
}
