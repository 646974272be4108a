#include "gateway/ollama/request.h"

#include "common/text.h"

struct ollama_fields {
    const char *prompt, *system, *suffix;
    const cJSON *messages, *tools, *options;
    bool stream, raw;
};

#define FIELD(name, type) {#name, JSON_FIELD_##type, offsetof(struct ollama_fields, name), false}

static const struct json_field fields[] = {
    FIELD(prompt, STRING),  FIELD(system, STRING), FIELD(suffix, STRING),
    FIELD(messages, ARRAY), FIELD(tools, ARRAY),   FIELD(options, OBJECT),
    FIELD(stream, BOOL),    FIELD(raw, BOOL),      {0},
};

static void copy_member(cJSON *to, const char *key, const cJSON *value) {
    if (value)
        json_set(to, key, cJSON_Duplicate(value, true));
}

/* Ollama takes a negative time for "for ever". A client cannot pin a model against jobs, so that
 * means only that the model has no idle time. */
static int read_keep_alive(const cJSON *value, struct ollama_request *out, struct error *error) {
    const char *text = cJSON_GetStringValue(value);

    if (!value || (text && !*text))
        return 0;
    out->has_keep_alive = true;
    if (cJSON_IsNumber(value)) {
        double seconds = value->valuedouble;

        out->keep_alive_usec =
            seconds < 0 || seconds > 1e9 ? USEC_INFINITY : (usec_t)(seconds * USEC_PER_SEC);
        return 0;
    }
    if (!text || parse_duration(text + (*text == '-'), &out->keep_alive_usec) < 0)
        return error_set(error, EINVAL,
                         "keep_alive must be a number of seconds, or a duration such as \"5m\"");
    if (*text == '-' && out->keep_alive_usec > 0)
        out->keep_alive_usec = USEC_INFINITY;
    return 0;
}

/* Options that would have Ollama load the model again, such as num_ctx, are left out. Those belong
 * to the model's settings, or clients that disagree would keep it loading. */
static void add_options(cJSON *body, const cJSON *options) {
    static const char *const same_names[] = {
        "temperature",
        "top_k",
        "top_p",
        "min_p",
        "stop",
        "repeat_penalty",
        "repeat_last_n",
        "presence_penalty",
        "frequency_penalty",
    };

    for (size_t i = 0; i < ELEMENTSOF(same_names); i++)
        copy_member(body, same_names[i], json_get(options, same_names[i]));
    if (json_get_double(options, "seed", 0) >= 0)
        copy_member(body, "seed", json_get(options, "seed"));
    if (json_get_double(options, "num_predict", 1) > 0)
        copy_member(body, "max_tokens", json_get(options, "num_predict"));
}

static int add_format(cJSON *body, const cJSON *format, struct error *error) {
    const char *word = cJSON_GetStringValue(format);

    if (!format || (word && !*word))
        return 0;
    if (!cJSON_IsObject(format) && !streq(word ?: "", "json"))
        return error_set(error, EINVAL, "format must be \"json\" or a JSON schema");

    cJSON *json = json_set_object(body, "response_format");
    json_set_string(json, "type", word ? "json_object" : "json_schema");
    if (!word) {
        cJSON *schema = json_set_object(json, "json_schema");
        json_set_string(schema, "name", "reply");
        copy_member(schema, "schema", format);
    }
    return 0;
}

static int add_thinking(cJSON *body, const cJSON *think, struct error *error) {
    const char *effort = cJSON_GetStringValue(think);

    if (!think)
        return 0;
    if (!effort && !cJSON_IsBool(think))
        return error_set(error, EINVAL, "think must be true, false or a level such as \"low\"");

    cJSON *arguments = json_set_object(body, "chat_template_kwargs");
    json_set_bool(arguments, "enable_thinking", !cJSON_IsFalse(think));
    json_set_string(arguments, "reasoning_effort",
                    effort && streq(effort, "max") ? "high" : effort);
    return 0;
}

/* Ollama sends bare base64, so the type is told from how each format's first bytes encode. */
static const char *image_type(const char *base64) {
    if (startswith(base64, "iVBOR"))
        return "png";
    if (startswith(base64, "R0lGOD"))
        return "gif";
    return startswith(base64, "UklGR") ? "webp" : "jpeg";
}

static int add_content(cJSON *message, const char *text, const cJSON *images, struct error *error) {
    const cJSON *image;

    if (cJSON_GetArraySize(images) == 0) {
        json_set_string(message, "content", text);
        return 0;
    }

    cJSON *parts = json_set_array(message, "content");
    cJSON_ArrayForEach(image, images) {
        if (!cJSON_IsString(image))
            return error_set(error, EINVAL, "images must be a list of strings in base64");

        _cleanup_free_ char *url = text_format("data:image/%s;base64,%s",
                                               image_type(image->valuestring), image->valuestring);
        cJSON *part = json_set_object(parts, NULL);
        json_set_string(part, "type", "image_url");
        json_set(json_set_object(part, "image_url"), "url", cJSON_CreateString(url));
    }
    cJSON *part = json_set_object(parts, NULL);
    json_set_string(part, "type", "text");
    json_set_string(part, "text", text);
    return 0;
}

struct conversation_writer {
    cJSON *messages;
    unsigned n_calls;
    const cJSON *next_call; /* the first of the latest calls that has had no result */
};

static void add_tool_calls(struct conversation_writer *writer, cJSON *message, const cJSON *calls) {
    cJSON *list = json_set_array(message, "tool_calls");
    const cJSON *call;

    cJSON_ArrayForEach(call, calls) {
        const cJSON *function = json_get(call, "function"),
                    *arguments = json_get(function, "arguments");
        _cleanup_free_ char *text = cJSON_IsObject(arguments) ? json_format(arguments) : NULL;
        cJSON *out = json_set_object(list, NULL);
        char id[16];

        /* Nine letters and digits, since Mistral's templates take no other id. */
        (void)snprintf(id, sizeof(id), "call%05u", writer->n_calls++);
        json_set_string(out, "id", json_get_string(call, "id", id));
        json_set_string(out, "type", "function");
        out = json_set_object(out, "function");
        json_set_string(out, "name", json_get_string(function, "name", ""));
        json_set_string(out, "arguments", text ?: cJSON_GetStringValue(arguments) ?: "{}");
    }
    writer->next_call = cJSON_GetArrayItem(list, 0);
}

/* Many clients give a result neither an id nor a name, so results are matched to calls in order. */
static void link_tool_result(struct conversation_writer *writer, cJSON *out, const cJSON *message) {
    const cJSON *call = writer->next_call;

    json_set_string(out, "tool_call_id",
                    json_get_string(message, "tool_call_id", json_get_string(call, "id", NULL)));
    json_set_string(out, "name",
                    json_get_string(message, "tool_name",
                                    json_get_string(json_get(call, "function"), "name", NULL)));
    writer->next_call = call ? call->next : NULL;
}

static int add_message(struct conversation_writer *writer, const cJSON *message,
                       struct error *error) {
    const char *role = json_get_string(message, "role", NULL);
    const cJSON *content = json_get(message, "content"), *calls = json_get(message, "tool_calls");

    if (!role || (content && !cJSON_IsString(content)))
        return error_set(error, EINVAL,
                         "each message needs a role, and its content must be a string");

    cJSON *out = json_set_object(writer->messages, NULL);
    json_set_string(out, "role", role);
    json_set_string(out, "reasoning_content", json_get_string(message, "thinking", NULL));
    if (cJSON_GetArraySize(calls) > 0)
        add_tool_calls(writer, out, calls);
    if (streq(role, "tool"))
        link_tool_result(writer, out, message);
    return add_content(out, cJSON_GetStringValue(content) ?: "", json_get(message, "images"),
                       error);
}

static int translate_chat(const struct ollama_fields *given, cJSON *body, struct error *error) {
    struct conversation_writer writer = {json_set_array(body, "messages")};
    const cJSON *message;

    cJSON_ArrayForEach(message, given->messages) {
        int r = add_message(&writer, message, error);
        if (r < 0)
            return r;
    }
    if (cJSON_GetArraySize(given->tools) > 0)
        copy_member(body, "tools", given->tools);
    return 0;
}

static int translate_prompt(const struct ollama_fields *given, const cJSON *images, cJSON *body,
                            struct error *error) {
    cJSON *messages = json_set_array(body, "messages"), *message;

    if (!isempty(given->system)) {
        message = json_set_object(messages, NULL);
        json_set_string(message, "role", "system");
        json_set_string(message, "content", given->system);
    }
    message = json_set_object(messages, NULL);
    json_set_string(message, "role", "user");
    return add_content(message, given->prompt, images, error);
}

static int translate_completion(enum ollama_route route, const cJSON *request,
                                const struct ollama_fields *given, struct ollama_request *out,
                                struct error *error) {
    cJSON *body = out->body;

    if (route == OLLAMA_CHAT ? cJSON_GetArraySize(given->messages) == 0 : isempty(given->prompt))
        return 0;

    out->streams = given->stream;
    json_set_bool(body, "stream", given->stream);
    if (given->stream)
        json_set_bool(json_set_object(body, "stream_options"), "include_usage", true);
    add_options(body, given->options);

    int r = add_format(body, json_get(request, "format"), error);
    if (route == OLLAMA_GENERATE && (given->raw || !isempty(given->suffix))) {
        out->path = "/v1/completions";
        json_set_string(body, "prompt", given->prompt);
        json_set_string(body, "suffix", isempty(given->suffix) ? NULL : given->suffix);
        return r;
    }

    out->path = "/v1/chat/completions";
    r = r ?: add_thinking(body, json_get(request, "think"), error);
    if (route == OLLAMA_CHAT)
        return r ?: translate_chat(given, body, error);
    return r ?: translate_prompt(given, json_get(request, "images"), body, error);
}

static void translate_embedding(const cJSON *input, const cJSON *request,
                                struct ollama_request *out) {
    if (!input || (cJSON_IsArray(input) && !input->child) ||
        (cJSON_IsString(input) && !*input->valuestring))
        return;
    out->path = "/v1/embeddings";
    copy_member(out->body, "input", input);
    copy_member(out->body, "dimensions", json_get(request, "dimensions"));
}

int ollama_translate_request(enum ollama_route route, const cJSON *request, const char *model,
                             struct ollama_request *ret, struct error *error) {
    struct ollama_fields given = {.stream = true};

    int r = json_read_fields(request, fields, &given, error)
                ?: read_keep_alive(json_get(request, "keep_alive"), ret, error);
    if (r < 0)
        return r;

    ret->body = cJSON_CreateObject();
    json_set_string(ret->body, "model", model);
    if (route == OLLAMA_CHAT || route == OLLAMA_GENERATE)
        return translate_completion(route, request, &given, ret, error);
    translate_embedding(json_get(request, route == OLLAMA_EMBED ? "input" : "prompt"), request,
                        ret);
    return 0;
}
