#include "inference/chat/adapt.h"

#include "common/random.h"
#include "common/text.h"
#include "inference/chat/jinja/jinja.h"

#define SHORT_ID_SIZE 9

#define TOOLS_INTRODUCTION "You can call these tools. Each line describes one, as JSON.\n\n"
#define TOOLS_INSTRUCTION                                                              \
    "\nTo call a tool, write its name and its arguments in exactly this form:\n\n"     \
    "<tool_call>\n{\"name\": \"NAME\", \"arguments\": {\"PARAMETER\": VALUE}}\n"       \
    "</tool_call>\n\nThen stop. The result will come in <tool_response> tags. If you " \
    "need no tool, just answer."

static bool has_role(const cJSON *message, const char *role) {
    return message && streq(json_get(message, "role")->valuestring, role);
}

static const char *content_of(const cJSON *message) {
    return json_get_string(message, "content", "");
}

/* Takes the item. */
static int replace(cJSON *object, const char *key, cJSON *item) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    json_set(object, key, item);
    return cJSON_IsObject(object) ? 0 : -ENOMEM;
}

static int replace_text(cJSON *object, const char *key, const struct buffer *text) {
    return buffer_status(text) ?: replace(object, key, cJSON_CreateString(buffer_string(text)));
}

static void add_paragraph(struct buffer *text, const char *paragraph) {
    buffer_puts(text, text->size > 0 && *paragraph ? "\n\n" : "");
    buffer_puts(text, paragraph);
}

/* A message with no content, in front of `next`, or at the end if that is NULL. */
static cJSON *insert_message(cJSON *messages, cJSON *next, const char *role) {
    cJSON *message = json_set_object(messages, NULL);

    json_set(message, "role", jinja_markup(role));
    json_set_string(message, "content", "");
    if (!cJSON_IsObject(message))
        return NULL;
    if (!next)
        return message;

    /* cJSON's own insertion counts from the start, which would make a long list quadratic. The
     * first item's `prev` is the last item. */
    (void)cJSON_DetachItemViaPointer(messages, message);
    message->next = next;
    message->prev = next->prev;
    *(next == messages->child ? &messages->child : &next->prev->next) = message;
    next->prev = message;
    return message;
}

/* Tools as text */

static void write_json(const cJSON *json, struct buffer *out) {
    _cleanup_free_ char *text = json_format(json);

    out->failed |= !text;
    buffer_puts(out, text ?: "");
}

/* cJSON prints a number from its double, unless it is raw text. */
static void use_spellings(cJSON *json) {
    if (cJSON_IsNumber(json) && json->valuestring)
        json->type = cJSON_Raw;
    for (cJSON *child = json->child; child; child = child->next)
        use_spellings(child);
}

static int spell_out_calls(cJSON *message) {
    _cleanup_buffer_ struct buffer text = {0};
    const cJSON *call;

    buffer_puts(&text, content_of(message));
    cJSON_ArrayForEach(call, json_get(message, "tool_calls")) {
        cJSON *function = json_get(call, "function");

        use_spellings(function);
        buffer_printf(&text, "%s<tool_call>\n{\"name\": ", text.size > 0 ? "\n" : "");
        write_json(json_get(function, "name"), &text);
        buffer_puts(&text, ", \"arguments\": ");
        write_json(json_get(function, "arguments"), &text);
        buffer_puts(&text, "}\n</tool_call>");
    }
    cJSON_DeleteItemFromObjectCaseSensitive(message, "tool_calls");
    return replace_text(message, "content", &text);
}

static int spell_out_result(cJSON *message) {
    _cleanup_buffer_ struct buffer text = {0};

    buffer_printf(&text, "<tool_response>\n%s\n</tool_response>", content_of(message));
    return replace_text(message, "content", &text)
               ?: replace(message, "role", jinja_markup("user"));
}

static int describe_tools(cJSON *messages, const cJSON *tools) {
    _cleanup_buffer_ struct buffer text = {0};
    cJSON *system = has_role(messages->child, "system")
                        ? messages->child
                        : insert_message(messages, messages->child, "system");
    const cJSON *tool;

    if (!system)
        return -ENOMEM;
    buffer_puts(&text, content_of(system));
    add_paragraph(&text, TOOLS_INTRODUCTION);
    cJSON_ArrayForEach(tool, tools) {
        write_json(json_get(tool, "function"), &text);
        buffer_putc(&text, '\n');
    }
    buffer_puts(&text, TOOLS_INSTRUCTION);
    return replace_text(system, "content", &text);
}

/* What single families need */

static int shorten_id(cJSON *object, const char *key) {
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
    const char *id = json_get_string(object, key, "");
    char shortened[SHORT_ID_SIZE + 1] = {0};
    uint64_t hash = 0;

    if (strlen(id) == SHORT_ID_SIZE)
        return 0;
    for (; *id; id++) {
        uint64_t state = hash ^ (unsigned char)*id;
        hash = random_next(&state);
    }
    for (size_t i = 0; i < SHORT_ID_SIZE; i++)
        shortened[i] = digits[random_below(&hash, strlen(digits))];
    return replace(object, key, cJSON_CreateString(shortened));
}

static int shorten_ids(cJSON *message) {
    cJSON *call;
    int r = has_role(message, "tool") ? shorten_id(message, "tool_call_id") : 0;

    cJSON_ArrayForEach(call, json_get(message, "tool_calls"))
        r = r ?: shorten_id(call, "id");
    return r;
}

/* Harmony's template reads `thinking`, and refuses a call that has both that and content. */
static int rename_reasoning(cJSON *message) {
    _cleanup_buffer_ struct buffer text = {0};

    buffer_puts(&text, json_get_string(message, "reasoning_content", ""));
    if (text.size == 0)
        return buffer_status(&text);
    if (json_get(message, "tool_calls")) {
        add_paragraph(&text, content_of(message));
        if (replace(message, "content", cJSON_CreateString("")) < 0)
            return -ENOMEM;
    }
    return replace_text(message, "thinking", &text);
}

/* Leaves the message its first call, and puts that call's result next. The other calls move to a
 * new message after that. */
static int split_calls(cJSON *messages, cJSON *message) {
    cJSON *calls = json_get(message, "tool_calls"), *result = message->next;
    const char *id = json_get_string(calls->child, "id", "");
    size_t n_looked = 0;

    /* Clients may send the results in another order, but seldom far from it. */
    while (has_role(result, "tool") && !streq(json_get_string(result, "tool_call_id", ""), id) &&
           n_looked++ < JSON_DEPTH_MAX)
        result = result->next;
    if (result && result != message->next && has_role(result, "tool") &&
        streq(json_get_string(result, "tool_call_id", ""), id)) {
        cJSON *members = result->child;

        result->child = message->next->child;
        message->next->child = members;
    }

    cJSON *next = has_role(message->next, "tool") ? message->next->next : message->next;
    cJSON *rest = insert_message(messages, next, "assistant");
    if (!rest)
        return -ENOMEM;
    cJSON *first = cJSON_DetachItemViaPointer(calls, calls->child);
    json_set(rest, "tool_calls", cJSON_DetachItemViaPointer(message, calls));
    json_set(json_set_array(message, "tool_calls"), NULL, first);
    return cJSON_IsObject(rest) && cJSON_IsObject(message) ? 0 : -ENOMEM;
}

static int adapt_tool_use(cJSON *messages, cJSON *message, const struct template_traits *traits) {
    const cJSON *calls = json_get(message, "tool_calls");

    if (!traits->calls && has_role(message, "tool"))
        return spell_out_result(message);
    if (!traits->calls)
        return calls ? spell_out_calls(message) : 0;

    int r = traits->calls->short_ids ? shorten_ids(message) : 0;
    if (r == 0 && traits->thoughts->has_channels)
        r = rename_reasoning(message);
    if (r == 0 && traits->calls->one_call && calls && calls->child->next)
        r = split_calls(messages, message);
    return r;
}

/* Roles */

/* Whether the template needs `next` to be part of the message before it. */
static bool must_join(const cJSON *message, const cJSON *next,
                      const struct template_traits *traits) {
    if (has_role(message, "assistant"))
        return false;
    if (has_role(next, "system"))
        return !traits->takes_later_system;
    return has_role(next, "user") && !has_role(message, "system") && !traits->takes_repeated_user;
}

static int join_following(cJSON *messages, cJSON *message, const struct template_traits *traits) {
    _cleanup_buffer_ struct buffer text = {0};

    if (!must_join(message, message->next, traits))
        return 0;
    buffer_puts(&text, content_of(message));
    while (must_join(message, message->next, traits)) {
        add_paragraph(&text, content_of(message->next));
        cJSON_Delete(cJSON_DetachItemViaPointer(messages, message->next));
    }
    return replace_text(message, "content", &text);
}

/* A system message that the template would refuse, drop or move becomes the user's, where it
 * stands. Moving it to the top would change the whole prompt on every turn. */
static int adapt_role(cJSON *messages, cJSON *message, const struct template_traits *traits) {
    bool is_taken = message == messages->child ? traits->takes_system : traits->takes_later_system;

    int r = has_role(message, "system") && !is_taken
                ? replace(message, "role", jinja_markup("user"))
                : 0;
    return r ?: join_following(messages, message, traits);
}

int messages_adapt(cJSON *messages, const struct template_traits *traits, const cJSON *tools) {
    int r = tools && !traits->calls ? describe_tools(messages, tools) : 0;

    for (cJSON *message = messages->child; message && r == 0; message = message->next)
        r = adapt_tool_use(messages, message, traits);
    for (cJSON *message = messages->child; message && r == 0; message = message->next)
        r = adapt_role(messages, message, traits);
    return r;
}
