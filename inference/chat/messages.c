#include "inference/chat/messages.h"

#include "common/text.h"
#include "inference/chat/jinja/jinja.h"

/* A body's limit on values does not see those in a call's arguments, which are a string. */
#define ARGUMENT_VALUES_MAX 500000
/* Every chat format opens a message, names its role and closes it. */
#define MESSAGE_TOKENS_MIN 3

static int copy_role(const cJSON *message, cJSON *out, struct error *error) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    const char *role = json_get_string(message, "role", "");

    if (streq(role, "developer"))
        role = "system";
    if (TEXT_LOOKUP(roles, role) < 0)
        return error_set(error, EINVAL, "role must be system, developer, user, assistant or tool");
    json_borrow(out, "role", &JINJA_MARKUP(role));
    return 0;
}

static int refuse_image(struct error *error) {
    return error_set(error, EINVAL,
                     "images are not supported: the worker runs only the text part of a model");
}

/* Mistral's clients send thinking as a list of text parts, and others as a string. */
static void add_thinking(const cJSON *part, struct buffer *out) {
    const cJSON *thinking = json_get(part, "thinking"), *piece;

    buffer_puts(out, out->size > 0 ? "\n" : "");
    buffer_puts(out, cJSON_GetStringValue(thinking) ?: json_get_string(part, "text", ""));
    cJSON_ArrayForEach(piece, thinking)
        buffer_puts(out, json_get_string(piece, "text", ""));
}

static bool is_thinking(const cJSON *part) {
    const char *type = json_get_string(part, "type", "");
    return streq(type, "thinking") || streq(type, "reasoning");
}

/* Clients send an earlier turn's thinking back under several names, or as parts of the content. */
static int copy_reasoning(const cJSON *message, cJSON *out, struct error *error) {
    static const char *const keys[] = {"reasoning_content", "reasoning", "thinking"};
    _cleanup_buffer_ struct buffer text = {0};
    const char *given = NULL;
    const cJSON *part;

    for (size_t i = 0; i < ELEMENTSOF(keys) && !given; i++)
        given = json_get_string(message, keys[i], NULL);
    cJSON_ArrayForEach(part, json_get(message, "content"))
        if (is_thinking(part))
            add_thinking(part, &text);
    if (text.size > 0)
        json_set_string(out, "reasoning_content", text.data);
    else
        json_borrow_string(out, "reasoning_content", given);
    return text.failed ? error_oom(error) : 0;
}

static int copy_content(const cJSON *message, cJSON *out, struct error *error) {
    const cJSON *content = json_get(message, "content"), *part;
    _cleanup_buffer_ struct buffer text = {0};
    size_t n_parts = 0;

    if (json_get(message, "images") && json_get(message, "images")->child)
        return refuse_image(error);
    if (cJSON_IsString(content)) {
        json_borrow_string(out, "content", content->valuestring);
        return 0;
    }
    if (content ? !cJSON_IsArray(content)
                : !streq(json_get_string(message, "role", ""), "assistant"))
        return error_set(error, EINVAL, "content must be a string or an array of text parts");

    cJSON_ArrayForEach(part, content) {
        const char *type = json_get_string(part, "type", "text");
        const char *words = json_get_string(part, "text", json_get_string(part, "refusal", NULL));

        if (is_thinking(part))
            continue;
        if (strstr(type, "image"))
            return refuse_image(error);
        if (!streq(type, "text") && !streq(type, "refusal"))
            return error_set(error, EINVAL, "content of type \"%s\" is not supported", type);
        if (!words)
            return error_set(error, EINVAL, "a part of the content has no text");
        if (part == content->child && !part->next) {
            json_borrow_string(out, "content", words);
            return 0;
        }
        buffer_puts(&text, n_parts++ > 0 ? "\n" : "");
        buffer_puts(&text, words);
    }
    if (n_parts == 0)
        buffer_puts(&text, json_get_string(message, "refusal", ""));
    json_set_string(out, "content", buffer_string(&text));
    return text.failed ? error_oom(error) : 0;
}

/* Finds the next number in valid JSON text, skipping what is inside strings. */
static const char *find_number(const char *text) {
    for (bool quoted = false; *text && (quoted || !strchr("-0123456789", *text)); text++)
        if (*text == '"')
            quoted = !quoted;
        else if (*text == '\\')
            text++;
    return text;
}

/* Stores each number's spelling beside its value, so that the model sees its earlier call as it
 * wrote it. A double would round a long id and turn 1.0 into 1. Returns the text after the last
 * number. */
static const char *keep_spellings(cJSON *item, const char *text) {
    if (cJSON_IsNumber(item)) {
        text = find_number(text);
        size_t size = strspn(text, "-+.0123456789eE");
        item->valuestring = strndup(text, size);
        return text + size;
    }
    for (cJSON *child = item->child; child; child = child->next)
        text = keep_spellings(child, text);
    return text;
}

/* cJSON ends a string at an escaped NUL. Like a NUL elsewhere in a request, it becomes U+FFFD. */
static void replace_nuls(char *json) {
    for (char *p = json; (p = strchr(p, '\\')) && p[1]; p += 2)
        if (startswith(p, "\\u0000"))
            memcpy(p + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
}

/* Arguments that are not a JSON object are passed on as they came. */
static cJSON *parse_arguments(const cJSON *arguments) {
    cJSON *object;

    if (!arguments || (cJSON_IsString(arguments) && isempty(arguments->valuestring)))
        return cJSON_CreateObject();
    if (!cJSON_IsString(arguments))
        return cJSON_Duplicate(arguments, true);

    _cleanup_free_ char *text = strdup(arguments->valuestring);
    if (!text)
        return NULL;
    replace_nuls(text);
    if (json_parse_object(text, strlen(text), &object) < 0)
        return cJSON_Duplicate(arguments, true);
    (void)keep_spellings(object, text);
    return object;
}

static int copy_tool_calls(const cJSON *message, cJSON *out, struct error *error) {
    const cJSON *calls = json_get(message, "tool_calls"), *call;

    if (calls && !cJSON_IsArray(calls))
        return error_set(error, EINVAL, "tool_calls must be an array");
    if (!calls || !calls->child)
        return 0;

    cJSON *copies = json_set_array(out, "tool_calls");
    cJSON_ArrayForEach(call, calls) {
        const cJSON *function = json_get(call, "function");
        const char *name = json_get_string(function, "name", NULL);
        if (!name)
            return error_set(error, EINVAL, "a tool call has no function.name");

        cJSON *copy = json_set_object(copies, NULL);
        json_borrow_string(copy, "id", json_get_string(call, "id", NULL));
        json_borrow_string(copy, "type", "function");
        copy = json_set_object(copy, "function");
        json_borrow_string(copy, "name", name);
        json_set(copy, "arguments", parse_arguments(json_get(function, "arguments")));
    }
    return 0;
}

static int copy_message(const cJSON *message, cJSON *out, struct error *error) {
    static const char *const plain_keys[] = {"name", "tool_call_id"};

    int r = copy_role(message, out, error) ?: copy_content(message, out, error);
    for (size_t i = 0; i < ELEMENTSOF(plain_keys); i++)
        json_borrow_string(out, plain_keys[i], json_get_string(message, plain_keys[i], NULL));
    return r ?: copy_reasoning(message, out, error) ?: copy_tool_calls(message, out, error);
}

/* Counts the members and items in JSON text, by the character that comes before each. */
static size_t count_values(const char *json) {
    bool quoted = false;
    size_t n = 0;

    for (const char *p = json; *p; p++) {
        quoted ^= *p == '"';
        n += !quoted && strchr(",[{", *p);
        p += *p == '\\' && p[1];
    }
    return n;
}

static size_t fewest_tokens(const struct tokenizer *tokenizer, const cJSON *content) {
    const char *text = cJSON_GetStringValue(content) ?: json_get_string(content, "text", "");
    size_t n = tokenizer_fewest_tokens(tokenizer, text, strlen(text));
    const cJSON *parts = cJSON_IsArray(content) ? content : NULL, *part;

    cJSON_ArrayForEach(part, parts)
        n += fewest_tokens(tokenizer, part);
    return n;
}

/* Templates drop parts of the assistant's earlier text, so that is not counted. */
bool messages_may_fit(const cJSON *messages, const struct tokenizer *tokenizer, size_t max_tokens) {
    const cJSON *message, *call;
    size_t n_tokens = 0, n_values = 0;

    cJSON_ArrayForEach(message, messages) {
        n_tokens += MESSAGE_TOKENS_MIN;
        if (!streq(json_get_string(message, "role", ""), "assistant"))
            n_tokens += fewest_tokens(tokenizer, json_get(message, "content"));
        cJSON_ArrayForEach(call, json_get(message, "tool_calls"))
            n_values += count_values(json_get_string(json_get(call, "function"), "arguments", ""));
    }
    return n_values <= ARGUMENT_VALUES_MAX && n_tokens + n_values <= max_tokens;
}

int messages_normalize(const cJSON *messages, cJSON **ret, struct error *error) {
    _cleanup_json_ cJSON *copies = cJSON_CreateArray();
    const cJSON *message;
    size_t index = 0;

    if (!cJSON_IsArray(messages) || !messages->child)
        return error_set(error, EINVAL, "messages must be an array of at least one message");

    cJSON_ArrayForEach(message, messages) {
        cJSON *copy = json_set_object(copies, NULL);

        int r = copy_message(message, copy, error);
        if (r < 0)
            return error_set(error, r, "messages[%zu]: %s", index, error->message);
        if (!cJSON_IsObject(copy))
            return error_oom(error);
        index++;
    }
    *ret = TAKE_PTR(copies);
    return 0;
}
