/* Finds what an output can show (colour, Unicode, width), and draws text and bars to fit. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

struct terminal {
    bool interactive; /* it can redraw a line */
    bool color;
    bool unicode;
    unsigned columns, rows;
};

/* A pipe or a file is plain ASCII, 80 columns wide. $NO_COLOR and $COLUMNS are heeded. */
struct terminal terminal_detect(int fd);

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
};

/* Appends users' text, with control characters escaped, and cut to `width` columns. Returns the
 * columns it took. */
unsigned terminal_text(const struct terminal *terminal, struct buffer *out, enum style style,
                       const char *text, unsigned width);

/* The same over as many lines as it needs, each indented, each ending in a newline. */
void terminal_paragraph(const struct terminal *terminal, struct buffer *out, enum style style,
                        const char *text, unsigned indent);

/* A bar of `width` columns, brackets included. `mark`, if not negative, is a fraction too. */
void terminal_bar(const struct terminal *terminal, struct buffer *out, enum style style,
                  double fraction, double mark, unsigned width);

/* These write to standard output, and return the exit status. */
int print_text(const struct buffer *text);
int print_json(const cJSON *json);
/* Prints one line, with control characters escaped. */
int print_line(const char *format, ...) _printf_(1, 2);
