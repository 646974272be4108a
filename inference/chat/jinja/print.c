#include "inference/chat/jinja/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/text.h"

#define INDENT_MAX 64

/* json.dumps() and repr() differ only in their words and quotes. */
struct printer {
    struct run *run;
    bool json;
    int indent, level;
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
        else
            buffer_putc(out, c);
    }
    buffer_putc(out, quote);
}

static void break_line(struct printer *printer) {
    if (printer->indent >= 0)
        buffer_printf(&printer->text, "\n%*s", printer->indent * printer->level, "");
}

/* `keys` is NULL for a list. */
static void print_items(struct printer *printer, const struct value *keys, struct value items) {
    buffer_putc(&printer->text, keys ? '{' : '[');
    printer->level++;
    for (size_t i = 0; i < items.count && printer->run->status == 0; i++) {
        if (i > 0)
            buffer_puts(&printer->text, printer->indent >= 0 ? "," : ", ");
        break_line(printer);
        if (keys) {
            print_any(printer, keys->items[i]);
            buffer_puts(&printer->text, ": ");
        }
        print_any(printer, items.items[i]);
    }
    printer->level--;
    if (items.count > 0)
        break_line(printer);
    buffer_putc(&printer->text, keys ? '}' : ']');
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
        print_items(printer, NULL, value);
        break;
    case VALUE_DICT:
        print_items(printer, &value.dict->keys, value.dict->values);
        break;
    default:
        run_fail(printer->run, "cannot write out %s", value_type_name(value));
    }
}

static void print_any(struct printer *printer, struct value value) {
    size_t size = value.type == VALUE_STRING ? value.string.size : 0;
    size_t margin = (size_t)MAX(printer->indent, 0) * (size_t)printer->level;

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

struct string value_to_string(struct run *run, struct value value) {
    if (value.type == VALUE_STRING)
        return value.string;
    if (value.type == VALUE_UNDEFINED)
        return value_text("").string;
    return print_to_string((struct printer){.run = run, .indent = -1}, value);
}

struct value value_to_json(struct run *run, struct value value, int64_t indent) {
    struct printer printer = {
        .run = run,
        .json = true,
        .indent = indent < 0 ? -1 : (int)MIN(indent, INDENT_MAX),
    };
    return value_string(print_to_string(printer, value));
}

void value_print(struct run *run, struct value value, struct prompt *out) {
    struct string string = value_to_string(run, value);

    if (!run_charge(run, 2 * string.size))
        return;
    if (!string.is_markup) {
        prompt_add_text(out, string.bytes, string.size);
        return;
    }
    buffer_append(&out->text, string.bytes, string.size);
    buffer_append(&out->is_markup, string.is_markup, string.size);
}
