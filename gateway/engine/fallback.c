#include "gateway/engine/fallback.h"

#include "client/launch/command.h"
#include "common/hub-cache.h"
#include "common/model-files.h"
#include "common/text.h"

static bool is_gguf(const char *path) {
    _cleanup_model_files_ struct model_files files = {0};
    char magic[4];

    return model_files_open(path, &files, NULL) >= 0 &&
           pread(files.fds[0], magic, sizeof(magic), 0) == sizeof(magic) &&
           memcmp(magic, "GGUF", sizeof(magic)) == 0;
}

static int add_option(struct words *command, const char *name, char *value) {
    int r = words_take(command, strdup(name));

    return words_take(command, value) ?: r;
}

int fallback_command(const struct model_entry *entry, const struct lease_options *options,
                     const char *key, struct words *command, struct words *environment) {
    _cleanup_(command_done) struct command program = COMMAND_INIT;
    _cleanup_free_ char *cached = NULL;

    if (!is_gguf(entry->model))
        return -ENOEXEC;
    int r = words_split(command, "llama-server --host ${HOST} --port ${PORT} --jinja", NULL)
                ?: command_init(&program, command->items, NULL);
    if (r >= 0 && hub_is_name(entry->model))
        r = hub_cache_find(entry->model, &cached, NULL);

    r = r ?: add_option(command, "--model", strdup(cached ?: entry->model));
    r = r ?: add_option(command, "--alias", strdup(entry->name));
    if (options->context > 0)
        r = r ?: add_option(command, "--ctx-size", text_format("%u", options->context));
    if (options->parallel > 0)
        r = r ?: add_option(command, "--parallel", text_format("%u", options->parallel));
    if (streq(lease_options_device(options) ?: "", "cpu"))
        r = r ?: add_option(command, "--device", strdup("none"));

    for (size_t i = 0; i < entry->environment.count; i++)
        r = r ?: words_take(environment, strdup(entry->environment.items[i]));
    return r ?: words_take(environment, text_format("LLAMA_API_KEY=%s", key));
}
