#include "cli/blocking/prompt.h"

#include <sys/ioctl.h>

#include "common/api/body.h"
#include "common/fileio.h"
#include "common/log.h"
#include "common/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int prompt_check_text(const char *what, const char *bytes, size_t size) {
    uint32_t codepoint;

    if (startswith(bytes, "\xff\xfe") || startswith(bytes, "\xfe\xff"))
        return log_error_errno(EILSEQ, "%s is UTF-16; convert it, as with iconv -f UTF-16 -t UTF-8",
                               what);
    if (strlen(bytes) < size)
        return log_error_errno(EILSEQ, "%s holds a NUL byte, so it is not text", what);

    for (size_t at = 0; at < size;) {
        int n = utf8_decode(bytes + at, size - at, &codepoint);
        if (n < 0)
            return log_error_errno(
                EILSEQ, "%s is not UTF-8 at byte %zu; convert it, as with iconv -f LATIN1 -t UTF-8",
                what, at + 1);
        at += (size_t)n;
    }
    return 0;
}

/* Drops what an editor adds when it saves a file: a byte order mark, and the CR of each CRLF. */
static int append_text(struct buffer *prompt, const char *text, size_t size) {
    int r = prompt_check_text("the prompt", text, size);
    if (r < 0)
        return r;

    text = startswith(text, BYTE_ORDER_MARK) ?: text;
    for (const char *end; (end = strstr(text, "\r\n")); text = end + 1)
        buffer_append(prompt, text, (size_t)(end - text));
    buffer_puts(prompt, text);
    return prompt->failed ? log_oom() : 0;
}

static int append_input(struct buffer *prompt) {
    _cleanup_buffer_ struct buffer input = {0};
    size_t size_before = prompt->size;

    int r = read_all(STDIN_FILENO, API_BODY_MAX_BYTES, &input);
    if (r < 0)
        return log_error_errno(r, "cannot read the prompt: %m");
    r = append_text(prompt, buffer_string(&input), input.size);
    if (r >= 0 && prompt->size == size_before)
        return log_error_errno(EINVAL, "standard input holds no prompt");
    return r < 0 ? r : true;
}

int prompt_read(char *const *words, struct buffer *prompt) {
    bool input_read = false;

    if (!*words && isatty(STDIN_FILENO))
        return log_error_errno(EINVAL, "give a prompt, or - to read it from standard input");
    if (!*words)
        return append_input(prompt);

    for (char *const *word = words; *word; word++) {
        bool dash = streq(*word, "-");

        if (dash && input_read)
            return log_error_errno(
                EINVAL,
                "only one - can stand for standard input; quote a prompt that holds dashes");
        if (word != words)
            buffer_putc(prompt, ' ');
        int r = dash ? append_input(prompt) : append_text(prompt, *word, strlen(*word));
        if (r < 0)
            return r;
        input_read |= dash;
    }
    return input_read;
}

bool prompt_input_is_waiting(void) {
    int n_bytes = 0;

    return !isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &n_bytes) == 0 && n_bytes != 0;
}
