#include "brokerd/config/list.h"

#include "common/text.h"

#define BLANKS " \t\r\n"

/* Word processors and web pages curl quotes, and East Asian keyboards have commas of their own. */
static void make_punctuation_plain(char *text) {
    static const struct {
        const char *typed;
        char plain;
    } marks[] = {{"\u201c", '"'}, {"\u201d", '"'}, {"\u2018", '\''}, {"\u2019", '\''},
                 {"\u3001", ','}, {"\uff0c", ','}, {"\uff1b", ';'}};

    text_plain_spaces(text, strlen(text));
    for (size_t i = 0; i < ELEMENTSOF(marks); i++)
        for (char *at = text; (at = strstr(at, marks[i].typed));) {
            const char *rest = at + strlen(marks[i].typed);

            *at = marks[i].plain;
            memmove(at + 1, rest, strlen(rest) + 1);
        }
}

/* The bracket that closes the one at `text`, or NULL. */
static char *find_closing(char *text, char closing) {
    int depth = 0;

    for (char *c = text; *c; c++) {
        if (c > text && strchr("\"'", *c) && strchr(BLANKS ",;|[{(", c[-1]))
            c = strchr(c + 1, *c) ?: c;
        else if ((depth += (*c == *text) - (*c == closing)) == 0)
            return c;
    }
    return NULL;
}

/* Brackets that hold only part of the text belong to a pattern, as in [Xx]wayland. An IPv6 address
 * and the process "(sd-pam)" keep theirs too. */
static int strip_brackets(char **text, struct error *error) {
    static const char pairs[] = "[]{}()";
    const char *pair = **text && strchr("[{(", **text) ? strchr(pairs, **text) : NULL;

    if (!pair)
        return 0;

    char *closing = find_closing(*text, pair[1]);
    if (!closing)
        return error_set(error, EINVAL, "the %c is never closed; write the list on one line",
                         *pair);

    bool is_one_name = !strpbrk(*text, ",;\"' ") && (*pair == '(' || strstr(*text, "::"));
    if (closing[1] == '\0' && !is_one_name) {
        *closing = '\0';
        (*text)++;
    }
    return 0;
}

int list_parse(const char *text, list_item_handler *handler, struct buffer *out,
               struct error *error) {
    _cleanup_free_ char *copy = strdup(text);
    if (!copy)
        return error_oom(error);

    make_punctuation_plain(copy);
    char *at = text_strip(copy);
    int r = strip_brackets(&at, error);

    while (r >= 0 && *(at += strspn(at, BLANKS ",;|"))) {
        bool quoted = *at == '"' || *at == '\'';
        char *item = at + quoted, *end = quoted ? strchr(item, *at) : item + strcspn(item, ",;|\n");

        if (!end)
            return error_set(error, EINVAL, "the quote is never closed");
        at = end + (*end != '\0');
        *end = '\0';

        for (char *quote = item; (quote = strchr(quote, '"'));)
            *quote = ' ';

        /* A whole list in quotes, "a, b", is still several items. */
        if (strchr(item, ','))
            r = list_parse(item, handler, out, error);
        else if (*(item = text_strip(item)))
            r = handler(item, quoted, out, error);
    }
    return r;
}

void list_add(struct buffer *out, const char *item) {
    for (const char *known = buffer_string(out); *known; known += *known == ',') {
        const char *rest = startswith(known, item);

        if (rest && (*rest == ',' || *rest == '\0'))
            return;
        known += strcspn(known, ",");
    }
    buffer_printf(out, "%s%s", out->size > 0 ? "," : "", item);
}
