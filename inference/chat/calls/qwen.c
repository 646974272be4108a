#include "inference/chat/calls/qwen.h"

#include "common/text.h"
#include "inference/chat/calls/tools.h"

#define SPACE " \t\r\n"
#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"
#define FUNCTION_OPEN "<function="

static const char *skip(const char *text, const char *characters) {
    return text + strspn(text, characters);
}

static const char *skip_json_value(const char *text) {
    const char *end;

    cJSON_Delete(cJSON_ParseWithOpts(text, &end, false));
    return end;
}

/* Copies a member's value as the model spelled it in `text`, because printing it again would round
 * long numbers. A value that holds a control character is printed again all the same: cJSON accepts
 * one inside a string, and a client's parser would not. */
static char *member_text(const char *text, const cJSON *object, const cJSON *member) {
    const char *start = text, *end = text;

    for (const cJSON *child = object->child; child; child = child == member ? NULL : child->next) {
        start = skip(skip_json_value(strchr(end, '"')), SPACE ":");
        end = skip_json_value(start);
    }
    for (const char *p = start; p < end; p++)
        if ((unsigned char)*p < ' ')
            return json_format(member);
    return strndup(start, (size_t)(end - start));
}

static int parse_json(const char *text, struct tool_call *call) {
    _cleanup_json_ cJSON *object = NULL;

    if (json_parse_object(text, strlen(text), &object) < 0)
        return -EBADMSG;

    const char *name = json_get_string(object, "name", NULL);
    const cJSON *arguments = json_get(object, "arguments") ?: json_get(object, "parameters");
    if (isempty(name) || (arguments && !cJSON_IsObject(arguments) && !cJSON_IsString(arguments)))
        return -EBADMSG;

    call->name = strdup(name);
    call->arguments = cJSON_IsObject(arguments) ? member_text(text, object, arguments)
                                                : strdup(cJSON_GetStringValue(arguments) ?: "{}");
    return 0;
}

/* Copies the text up to `closer`, and moves past that. NULL if it never comes. */
static char *take_until(const char **cursor, const char *closer) {
    const char *start = *cursor, *end = strstr(start, closer);
    if (!end)
        return NULL;

    *cursor = end + strlen(closer);
    return strndup(start, (size_t)(end - start));
}

static bool may_be_string(const cJSON *schema) {
    const cJSON *type = json_get(schema, "type"), *choice;

    if (!schema || streq(cJSON_GetStringValue(type) ?: "", "string"))
        return true;
    cJSON_ArrayForEach(choice, type)
        if (streq(cJSON_GetStringValue(choice) ?: "", "string"))
            return true;
    cJSON_ArrayForEach(choice, json_get(schema, "anyOf"))
        if (may_be_string(choice))
            return true;
    return false;
}

/* The model writes a value on lines of its own, and spells true, false and null as Python does. */
static void set_parameter(cJSON *arguments, const char *name, char *value, const cJSON *schema) {
    static const char *const python[] = {"True", "False", "None"};
    static const char *const json[] = {"true", "false", "null"};

    value += *value == '\n';
    if (*value && value[strlen(value) - 1] == '\n')
        value[strlen(value) - 1] = '\0';

    int word = TEXT_LOOKUP(python, value);
    const char *spelling = word < 0 ? value : json[word];
    _cleanup_json_ cJSON *parsed =
        may_be_string(schema) ? NULL : cJSON_ParseWithOpts(spelling, NULL, true);

    if (!parsed)
        json_set_string(arguments, name, value);
    else if (strspn(spelling, "-0123456789") == strlen(spelling) &&
             spelling[*spelling == '-'] != '0')
        json_set(arguments, name, cJSON_CreateRaw(spelling));
    else
        json_set(arguments, name, TAKE_PTR(parsed));
}

static int parse_tags(const char *cursor, const cJSON *tools, struct tool_call *call) {
    _cleanup_json_ cJSON *arguments = cJSON_CreateObject();

    call->name = take_until(&cursor, ">");
    if (isempty(call->name))
        return -EBADMSG;

    const cJSON *schemas =
        json_get(json_get(tools_find(tools, call->name), "parameters"), "properties");
    for (const char *rest; (rest = startswith(skip(cursor, SPACE), "<parameter=")); cursor = rest) {
        _cleanup_free_ char *name = take_until(&rest, ">");
        _cleanup_free_ char *value = take_until(&rest, "</parameter>");

        if (!name || !value)
            return -EBADMSG;
        set_parameter(arguments, name, value, json_get(schemas, name));
    }

    cursor = startswith(skip(cursor, SPACE), "</function>");
    if (!cursor || *skip(cursor, SPACE))
        return -EBADMSG;
    call->arguments = json_format(arguments);
    return 0;
}

static int parse_either(const char *text, const cJSON *tools, struct tool_call *call) {
    const char *tagged = startswith(skip(text, SPACE), FUNCTION_OPEN);

    int r = tagged ? parse_tags(tagged, tools, call) : parse_json(text, call);
    if (r < 0)
        return r;
    return call->name && call->arguments ? 0 : -ENOMEM;
}

static bool detect_json(const char *template_source) {
    return strstr(template_source, CALL_OPEN);
}

static bool detect_tags(const char *template_source) {
    return strstr(template_source, CALL_OPEN) && strstr(template_source, FUNCTION_OPEN);
}

static void write_json_name(const char *name, struct buffer *out) {
    buffer_printf(out, "{\"name\": \"%s\", \"arguments\":", name);
}

static void write_tagged_name(const char *name, struct buffer *out) {
    buffer_printf(out, FUNCTION_OPEN "%s>\n", name);
}

/* Qwen3-Coder sometimes leaves the outer tag out. */
static const char *const openers[] = {CALL_OPEN, FUNCTION_OPEN, NULL};

const struct call_format call_format_qwen_json = {
    .detect = detect_json,
    .open = CALL_OPEN,
    .close = CALL_CLOSE,
    .openers = openers,
    .parse = parse_either,
    .forced_open = CALL_OPEN "\n",
    .write_name = write_json_name,
};

const struct call_format call_format_qwen_tags = {
    .detect = detect_tags,
    .open = CALL_OPEN,
    .close = CALL_CLOSE,
    .openers = openers,
    .parse = parse_either,
    .forced_open = CALL_OPEN "\n",
    .write_name = write_tagged_name,
};
