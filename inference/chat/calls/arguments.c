#include "inference/chat/calls/arguments.h"

#include <ctype.h>

#include "common/text.h"
#include "inference/grammar/schema/types.h"
#include "inference/sample/stop.h"

#define SPACE " \t\r\n"
#define DIGITS "0123456789"

static void append_escaped(struct buffer *out, const char *text, size_t size) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";

    for (size_t i = 0; i < size; i++) {
        const char *found = strchr(special, text[i]);

        if (found)
            buffer_printf(out, "\\%c", letters[found - special]);
        else if ((unsigned char)text[i] < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)text[i]);
        else
            buffer_putc(out, text[i]);
    }
}

static void append_quoted(struct buffer *out, const char *text, size_t size) {
    buffer_putc(out, '"');
    append_escaped(out, text, size);
    buffer_putc(out, '"');
}

/* Follows a byte outside any string. Returns true if it closes the outermost object. */
static bool follow_nesting(struct argument_reader *reader, char c) {
    if (c == '{' || c == '[') {
        reader->depth++;
        reader->is_object = reader->is_object << 1 | (c == '{');
    } else if (c == '}' || c == ']') {
        reader->is_object >>= 1;
        return --reader->depth == 0;
    }
    return false;
}

/* JSON is passed on as the model spelled it, because printing it again would round long numbers. */
static bool read_json(struct argument_reader *reader, struct buffer *held, struct buffer *out) {
    bool has_ended = false;
    size_t size = 0;

    while (size < held->size && !has_ended) {
        char c = held->data[size++];

        if (reader->after_backslash)
            reader->after_backslash = false;
        else if (c == '"')
            reader->in_string = !reader->in_string;
        else if (reader->in_string)
            reader->after_backslash = c == '\\';
        else
            has_ended = follow_nesting(reader, c);
    }
    buffer_append(out, held->data, size);
    buffer_consume(held, size);
    return has_ended;
}

/* Strings are plain text between two markers, and keys have no quotes. */
static bool read_quoted(struct argument_reader *reader, struct buffer *held, struct buffer *out) {
    const char *quote = reader->syntax->quote, *p = held->data;
    bool has_ended = false;

    while (*p && !has_ended) {
        if (startswith(p, quote)) {
            reader->in_string = !reader->in_string;
            reader->wants_key = false;
            buffer_putc(out, '"');
            p += strlen(quote);
            continue;
        }
        if (startswith(quote, p))
            break;

        if ((reader->wants_key && *p != '}') || (reader->in_key && *p == ':')) {
            reader->in_key = reader->wants_key;
            buffer_putc(out, '"');
        }
        reader->wants_key = false;
        if (reader->in_string || reader->in_key) {
            append_escaped(out, p, 1);
        } else {
            buffer_putc(out, *p);
            has_ended = follow_nesting(reader, *p);
            reader->wants_key = (*p == '{' || *p == ',') && reader->is_object & 1;
        }
        p++;
    }
    buffer_consume(held, (size_t)(p - held->data));
    return has_ended;
}

/* Tags */

/* Checks what cJSON lets pass and a client's parser would not: a control character in a string or
 * as white space, and a number such as 01 or 1. */
static bool is_strict(const char *json) {
    bool in_string = false;

    for (const char *p = json; *p; p++) {
        if ((unsigned char)*p < ' ' && (in_string || !strchr(SPACE, *p)))
            return false;
        if (in_string || *p == '"') {
            in_string ^= *p == '"';
            if (*p == '\\' && *++p == 'u' && strspn(p + 1, DIGITS "abcdefABCDEF") < 4)
                return false;
            continue;
        }

        bool lacks_digit = (*p == '.' || *p == '-') && !isdigit((unsigned char)p[1]);
        bool leads = p == json || !strchr(DIGITS ".eE+", p[-1]);
        if ((unsigned char)*p >= 0x80 || lacks_digit ||
            (leads && *p == '0' && isdigit((unsigned char)p[1]) &&
             !(p >= json + 2 && p[-1] == '-' && strchr("eE", p[-2]))))
            return false;
    }
    return true;
}

/* A value is JSON if it reads as one of the types that its schema allows, and else a string. */
static void append_typed(struct buffer *out, const char *text, size_t size, unsigned types) {
    static const char *const python[] = {"True", "False", "None"};
    static const char *const json[] = {"true", "false", "null"};
    _cleanup_free_ char *copy = strndup(text, size);
    if (!copy) {
        out->failed = true;
        return;
    }

    const char *spelling = text_strip(copy);
    int word = TEXT_LOOKUP(python, spelling);
    spelling = word < 0 ? spelling : json[word];
    _cleanup_json_ cJSON *value = cJSON_ParseWithOpts(spelling, NULL, true);
    unsigned type = cJSON_IsNumber(value) ? TYPES_NUMBER : type_of_value(value);

    if (value && type != TYPE_STRING && (type & types || !(types & TYPE_STRING)) &&
        is_strict(spelling))
        buffer_puts(out, spelling);
    else
        append_quoted(out, text, size);
}

/* Whether a value that starts like this is a string, however it goes on. */
static bool is_surely_string(const char *start, size_t size, unsigned types) {
    size_t first = strspn(start, SPACE);

    if (types == TYPE_STRING)
        return true;
    while (size > first && strchr(SPACE, start[size - 1]))
        size--;
    return types & TYPE_STRING && size > first + strlen("false") &&
           !strchr("[{-" DIGITS, start[first]);
}

/* Returns whether the tag has closed. The newline before its end is not part of the value. */
static bool read_tag_value(struct argument_reader *reader, struct buffer *held,
                           struct buffer *out) {
    const char *const closers[] = {reader->syntax->tag_close, NULL}, *closer;
    const struct buffer rest = {held->data + reader->n_searched, held->size - reader->n_searched};
    size_t end = reader->n_searched + markers_search(closers, &rest, &closer);
    size_t size = end - (end > 0 && held->data[end - 1] == '\n');

    if (!reader->in_string && is_surely_string(held->data, size, reader->tag_types)) {
        reader->in_string = true;
        buffer_putc(out, '"');
    }
    if (reader->in_string)
        append_escaped(out, held->data, size);
    if (!closer) {
        reader->n_searched = reader->in_string ? 0 : end;
        buffer_consume(held, reader->in_string ? size : 0);
        return false;
    }

    if (reader->in_string)
        buffer_putc(out, '"');
    else
        append_typed(out, held->data, size, reader->tag_types);
    buffer_consume(held, end + strlen(closer));
    reader->in_string = reader->in_tag = false;
    reader->n_searched = 0;
    return true;
}

static bool read_tags(struct argument_reader *reader, struct buffer *held, struct buffer *out) {
    const struct value_syntax *syntax = reader->syntax;

    while (!reader->in_tag || read_tag_value(reader, held, out)) {
        buffer_consume(held, strspn(held->data, SPACE));

        const char *key = startswith(held->data, syntax->tag_open);
        if (!key && !startswith(syntax->tag_open, held->data)) {
            buffer_puts(out, reader->has_member ? "}" : "{}");
            return true;
        }
        char *key_end = key ? strstr(key, syntax->tag_middle) : NULL;
        if (!key_end)
            return false;

        *key_end = '\0';
        buffer_putc(out, reader->has_member ? ',' : '{');
        append_quoted(out, key, strlen(key));
        buffer_putc(out, ':');
        reader->tag_types = schema_member_types(reader->schema, key);
        reader->has_member = reader->in_tag = true;
        buffer_consume(held, (size_t)(key_end - held->data) + strlen(syntax->tag_middle));
    }
    return false;
}

bool arguments_read(struct argument_reader *reader, struct buffer *held, struct buffer *out) {
    if (reader->syntax->tag_open)
        return read_tags(reader, held, out);
    return reader->syntax->quote ? read_quoted(reader, held, out) : read_json(reader, held, out);
}
