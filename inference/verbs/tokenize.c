/* berth-worker tokenize */

#include <inttypes.h>

#include "common/fileio.h"
#include "common/units.h"
#include "inference/tokenizer/tokenizer.h"
#include "inference/verbs/verbs.h"

static int tokenize(const char *path, struct tokens *tokens, struct error *error) {
    _cleanup_(gguf_freep) struct gguf *gguf = NULL;
    _cleanup_(tokenizer_freep) struct tokenizer *tokenizer = NULL;
    _cleanup_buffer_ struct buffer text = {0};

    int r = gguf_open(path, &gguf, error) ?: tokenizer_new(gguf, &tokenizer, error);
    if (r < 0)
        return r;

    r = read_all(STDIN_FILENO, GIB - 1, &text);
    if (r < 0)
        return error_set(error, r, "cannot read standard input: %m");
    r = tokenizer_encode(tokenizer, buffer_string(&text), text.size, tokens);
    return r < 0 ? error_set(error, r, "cannot tokenise the input: %m") : 0;
}

int verb_tokenize(int argc, char **argv) {
    struct verb_options options = {0};
    const struct command_line command = {
        .name = "berth-worker tokenize",
        .description = "Print the token ids of standard input as a JSON array. No special token "
                       "is added or parsed.",
        .examples = "printf 'Hello there' | berth-worker tokenize --model model.gguf",
        .groups = (const struct option_group[]){{NULL, model_option, &options},
                                                {NULL, json_option, &options},
                                                {0}},
    };
    _cleanup_tokens_ struct tokens tokens = {0};
    struct error error;

    int r = verb_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    if (tokenize(options.model, &tokens, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }

    putchar('[');
    for (size_t i = 0; i < tokens.count; i++)
        printf("%s%" PRId32, i > 0 ? "," : "", tokens.ids[i]);
    puts("]");
    return EXIT_SUCCESS;
}
