#include "inference/chat/jinja/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/text.h"
#include "inference/chat/jinja/sort.h"

#define INDENT_MAX 64

/* json.dumps() and repr() differ only in their words and quotes. */
struct printer {
    struct jinja_run *run;
    bool json;
    struct json_style style;
    int level;
    struct buffer text;
};

static void print_any(struct printer *printer, struct value value);

/* With the fewest digits that read back the same. */
static void print_float(struct buffer *out, double number) {
    char digits[32];
    int n_decimals = 0;

    if (!isfinite(number)) {
        buffer_printf(out, "%f", number);
        return;
    }
    for (;; n_decimals++) {
        (void)snprintf(digits, sizeof(digits), "%.*e", n_decimals, number);
        if (n_decimals == DBL_DECIMAL_DIG - 1 || strtod(digits, NULL) == number)
            break;
    }

    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        buffer_puts(out, digits);
    else
        buffer_printf(out, "%.*f", MAX(n_decimals - exponent, 1), number);
}

/* Writes the character at `offset` as one or two \u escapes, and returns where the next starts. */
static size_t print_escaped(struct buffer *out, struct string string, size_t offset) {
    uint32_t codepoint;

    if (utf8_decode(string.bytes + offset, string.size - offset, &codepoint) < 0)
        codepoint = 0xfffd;
    if (codepoint > 0xffff) {
        buffer_printf(out, "\\u%04x", 0xd7c0 + (codepoint >> 10));
        codepoint = 0xdc00 + (codepoint & 0x3ff);
    }
    buffer_printf(out, "\\u%04x", codepoint);
    return string_next(string, offset);
}

static void print_quoted(struct printer *printer, struct string string) {
    const char *controls = printer->json ? "\n\r\t\b\f" : "\n\r\t", *control;
    bool has_apostrophe = memchr(string.bytes, '\'', string.size);
    bool has_quote = memchr(string.bytes, '"', string.size);
    char quote = printer->json || (has_apostrophe && !has_quote) ? '"' : '\'';
    struct buffer *out = &printer->text;

    buffer_putc(out, quote);
    for (size_t i = 0; i < string.size; i++) {
        char c = string.bytes[i];

        if (c == quote || c == '\\')
            buffer_append(out, (char[]){'\\', c}, 2);
        else if (c && (control = strchr(controls, c)))
            buffer_append(out, (char[]){'\\', "nrtbf"[control - controls]}, 2);
        else if ((unsigned char)c < ' ')
            buffer_printf(out, printer->json ? "\\u%04x" : "\\x%02x", c);
        else if ((unsigned char)c >= 0x7f && printer->style.ensure_ascii)
            i = print_escaped(out, string, i) - 1;
        else
            buffer_putc(out, c);
    }
    buffer_putc(out, quote);
}

static void break_line(struct printer *printer) {
    if (printer->style.indent >= 0)
        buffer_printf(&printer->text, "\n%*s", (int)printer->style.indent * printer->level, "");
}

static void print_separator(struct printer *printer, struct string separator) {
    buffer_append(&printer->text, separator.bytes, separator.size);
}

/* JSON has only strings as keys. */
static void print_key(struct printer *printer, struct value key) {
    const char *quote = printer->json && key.type != VALUE_STRING ? "\"" : "";

    buffer_puts(&printer->text, quote);
    print_any(printer, key);
    buffer_puts(&printer->text, quote);
    print_separator(printer, printer->style.key_separator);
}

static void print_items(struct printer *printer, struct value_list list, bool is_dict) {
    buffer_putc(&printer->text, is_dict ? '{' : '[');
    printer->level++;
    for (size_t i = 0; i < list.count && printer->run->status == 0; i++) {
        if (i > 0)
            print_separator(printer, printer->style.item_separator);
        break_line(printer);
        if (is_dict)
            print_key(printer, list.items[i++]);
        print_any(printer, list.items[i]);
    }
    printer->level--;
    if (list.count > 0)
        break_line(printer);
    buffer_putc(&printer->text, is_dict ? '}' : ']');
}

static void print_by_type(struct printer *printer, struct value value) {
    static const char *const words[][3] = {{"False", "True", "None"}, {"false", "true", "null"}};

    switch (value.type) {
    case VALUE_NONE:
    case VALUE_BOOL:
        buffer_puts(&printer->text,
                    words[printer->json][value.type == VALUE_NONE ? 2 : value.integer]);
        break;
    case VALUE_INTEGER:
        buffer_printf(&printer->text, "%" PRId64, value.integer);
        break;
    case VALUE_FLOAT:
        print_float(&printer->text, value.number);
        break;
    case VALUE_STRING:
        print_quoted(printer, value.string);
        break;
    case VALUE_LIST:
        print_items(printer, *value.list, false);
        break;
    case VALUE_DICT:
    case VALUE_NAMESPACE:
        print_items(printer,
                    printer->style.sort_keys ? sorted_dict(printer->run, value.list) : *value.list,
                    true);
        break;
    default:
        run_fail(printer->run, "cannot write out %s", value_type_name(value));
    }
}

static void print_any(struct printer *printer, struct value value) {
    size_t size = value.type == VALUE_STRING ? value.string.size : 0;
    size_t margin = (size_t)MAX(printer->style.indent, 0) * (size_t)printer->level;

    /* The text is the run's memory only once it is complete, so its growth is checked here. */
    if (printer->text.size > printer->run->held_bytes_max)
        run_fail(printer->run, "it takes too much memory");
    if (run_charge(printer->run, size + margin) && run_enter(printer->run)) {
        print_by_type(printer, value);
        run_leave(printer->run);
    }
}

static struct string print_to_string(struct printer printer, struct value value) {
    print_any(&printer, value);
    if (printer.text.failed)
        run_fail_oom(printer.run);

    size_t size = printer.text.size;
    char *copy = run_alloc(printer.run, size);
    if (copy)
        memcpy(copy, buffer_string(&printer.text), size);
    buffer_done(&printer.text);
    return (struct string){copy ?: "", NULL, copy ? size : 0};
}

struct string value_to_string(struct jinja_run *run, struct value value) {
    if (value.type == VALUE_STRING)
        return value.string;
    if (value.type == VALUE_UNDEFINED)
        return value_text("").string;
    return print_to_string(
        (struct printer){run, .style = {-1, value_text(", ").string, value_text(": ").string}},
        value);
}

struct value value_to_json(struct jinja_run *run, struct value value, struct json_style style) {
    style.indent = MIN(style.indent, INDENT_MAX);
    return value_string(print_to_string((struct printer){run, .json = true, style}, value));
}

void value_print(struct jinja_run *run, struct value value, struct prompt *out) {
    struct string string = value_to_string(run, value);

    if (!run_hold(run, 2 * string.size))
        return;
    if (!string.is_markup) {
        prompt_add_text(out, string.bytes, string.size);
        return;
    }
    buffer_append(&out->text, string.bytes, string.size);
    buffer_append(&out->is_markup, string.is_markup, string.size);
}
