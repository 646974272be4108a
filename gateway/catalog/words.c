#include "gateway/catalog/words.h"

#include "common/array.h"
#include "common/text.h"

#define BLANKS " \t"

void words_done(struct words *words) {
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free((void *)words->items);
    *words = (struct words){0};
}

int words_take(struct words *words, char *word) {
    if (!word || ARRAY_RESERVE(words->items, words->capacity, words->count + 2) < 0) {
        free(word);
        return -ENOMEM;
    }
    words->items[words->count++] = word;
    words->items[words->count] = NULL;
    return 0;
}

/* Reads one word, and moves the cursor past it. */
static int read_word(const char **cursor, struct buffer *word, struct error *error) {
    const char *c = *cursor;
    char quote = 0;

    for (; *c && (quote || !strchr(BLANKS, *c)); c++) {
        if (*c == '\\' && !c[1])
            return error_set(error, EINVAL,
                             "a backslash cannot continue the line; write it as one line");
        if (*c == quote)
            quote = 0;
        else if (!quote && strchr("'\"", *c))
            quote = *c;
        else if (*c == '\\' && (!quote || (quote == '"' && strchr("\"\\$`", c[1]))))
            buffer_putc(word, *++c);
        else if (!quote && strchr("|&;<>`", *c))
            return error_set(
                error, EINVAL,
                "no shell runs this, so %c has no effect; quote it, or use sh -c '...'", *c);
        else
            buffer_putc(word, *c);
    }
    *cursor = c;
    return quote ? error_set(error, EINVAL, "the quote is never closed") : 0;
}

int words_split(struct words *words, const char *line, struct error *error) {
    while (*(line += strspn(line, BLANKS)) && *line != '#') {
        _cleanup_buffer_ struct buffer word = {0};
        bool has_tilde = *line == '~';

        int r = read_word(&line, &word, error);
        if (r < 0)
            return r;

        const char *text = buffer_string(&word);
        if (word.failed || words_take(words, has_tilde ? text_expand_home(text) : strdup(text)) < 0)
            return error_oom(error);
    }
    return 0;
}
