#include "common/terminal.h"

#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "common/text.h"
#include "common/units.h"

#define COLUMNS_DEFAULT 80
#define COLUMNS_MIN 40 /* narrower than this, lines are left to wrap */
#define COLUMNS_MAX 1000
#define ROWS_DEFAULT 24
#define ELLIPSIS "..."

static const char *const style_codes[] = {
    [STYLE_BOLD] = "1",
    [STYLE_GOOD] = "32",
    [STYLE_WARNING] = "33",
    [STYLE_BAD] = "1;31",
};

/* Reads the variables directly, because loading the locale takes longer than the rest of `status`.
 */
static bool locale_is_utf8(void) {
    static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};

    for (size_t i = 0; i < ELEMENTSOF(names); i++) {
        const char *locale = getenv(names[i]);
        if (locale && *locale)
            return strcasestr(locale, "UTF-8") || strcasestr(locale, "UTF8");
    }
    return false;
}

struct terminal terminal_detect(int fd) {
    struct winsize size = {0};
    uint64_t columns;

    bool interactive = ioctl(fd, TIOCGWINSZ, &size) == 0 && !streq(getenv("TERM") ?: "", "dumb");
    if (parse_u64(getenv("COLUMNS") ?: "", &columns) < 0 || columns == 0)
        columns = size.ws_col ?: COLUMNS_DEFAULT;

    return (struct terminal){
        .interactive = interactive,
        .color = interactive && isempty(getenv("NO_COLOR")),
        .unicode = interactive && locale_is_utf8(),
        .columns = (unsigned)MIN(MAX(columns, COLUMNS_MIN), COLUMNS_MAX),
        .rows = size.ws_row ?: ROWS_DEFAULT,
    };
}

static void append_styled(const struct terminal *terminal, struct buffer *out, enum style style,
                          const char *text, size_t size) {
    if (terminal->color && style != STYLE_PLAIN)
        buffer_printf(out, "\033[%sm%.*s\033[0m", style_codes[style], (int)size, text);
    else
        buffer_append(out, text, size);
}

/* East Asian scripts and emoji take two cells. A wrong guess only shifts a column. */
static unsigned cell_count(uint32_t c) {
    bool wide = (c >= 0x1100 && c < 0x1160) || (c >= 0x2e80 && c < 0xd7a4) ||
                (c >= 0xf900 && c < 0xfb00) || (c >= 0xff00 && c < 0xff61) || c >= 0x1f300;
    return wide ? 2 : 1;
}

/* How many bytes of valid text fit in `width` columns. */
static size_t fit(const char *text, unsigned width, unsigned *ret_columns) {
    size_t at = 0, size = strlen(text);
    uint32_t codepoint;

    *ret_columns = 0;
    for (int n; at < size && (n = utf8_decode(text + at, size - at, &codepoint)) > 0; at += n) {
        if (*ret_columns + cell_count(codepoint) > width)
            break;
        *ret_columns += cell_count(codepoint);
    }
    return at;
}

unsigned terminal_text(const struct terminal *terminal, struct buffer *out, enum style style,
                       const char *text, unsigned width) {
    _cleanup_buffer_ struct buffer inert = {0};
    unsigned columns;

    text_append_printable(&inert, text);
    size_t size = fit(buffer_string(&inert), width, &columns);
    if (size < inert.size && width > strlen(ELLIPSIS)) {
        buffer_truncate(&inert, fit(inert.data, width - strlen(ELLIPSIS), &columns));
        buffer_puts(&inert, ELLIPSIS);
        columns += strlen(ELLIPSIS);
        size = inert.size;
    }
    append_styled(terminal, out, style, buffer_string(&inert), size);
    return columns;
}

void terminal_paragraph(const struct terminal *terminal, struct buffer *out, enum style style,
                        const char *text, unsigned indent) {
    _cleanup_buffer_ struct buffer inert = {0};
    unsigned columns;

    text_append_printable(&inert, text);
    for (const char *line = buffer_string(&inert); *line; line += strspn(line, " ")) {
        size_t size = MAX(fit(line, terminal->columns - indent, &columns), 1);
        const char *blank = line[size] ? memrchr(line, ' ', size + 1) : NULL;

        if (blank && blank != line)
            size = (size_t)(blank - line);
        buffer_printf(out, "%*s", (int)indent, "");
        append_styled(terminal, out, style, line, size);
        buffer_putc(out, '\n');
        line += size;
    }
}

void terminal_bar(const struct terminal *terminal, struct buffer *out, enum style style,
                  double fraction, double mark, unsigned width) {
    _cleanup_buffer_ struct buffer cells = {0};
    unsigned n_cells = width - 2;
    /* Any fraction above zero fills at least one cell. */
    unsigned n_filled = fraction > 0 ? (unsigned)MAX(MIN(fraction, 1) * n_cells + 0.5, 1) : 0;
    unsigned marked = mark < 0 ? UINT_MAX : (unsigned)MIN(mark * n_cells, n_cells - 1);

    for (unsigned i = 0; i < n_cells; i++)
        if (i == marked)
            buffer_putc(&cells, '|');
        else if (terminal->unicode)
            buffer_puts(&cells, i < n_filled ? "█" : "·");
        else
            buffer_putc(&cells, i < n_filled ? '#' : '.');

    buffer_putc(out, '[');
    append_styled(terminal, out, style, buffer_string(&cells), cells.size);
    buffer_putc(out, ']');
}

static int output_status(int r) {
    if (r >= 0)
        return EXIT_SUCCESS;
    (void)log_error_errno(r, "cannot write the output: %m");
    return EXIT_FAILURE;
}

int print_text(const struct buffer *text) {
    if (fputs(buffer_string(text), stdout) < 0 || fflush(stdout) != 0)
        return output_status(negative_errno());
    return output_status(buffer_status(text));
}

int print_json(const cJSON *json) {
    return output_status(json_print(stdout, json));
}

int print_line(const char *format, ...) {
    _cleanup_buffer_ struct buffer line = {0};
    _cleanup_free_ char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        text = NULL;
        return output_status(-ENOMEM);
    }

    text_append_printable(&line, text);
    buffer_putc(&line, '\n');
    return print_text(&line);
}
