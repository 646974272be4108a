#include "brokerd/config/load.h"

#include <pwd.h>

#include "brokerd/config/file.h"
#include "brokerd/config/settings.h"
#include "brokerd/config/values.h"
#include "common/socket.h"
#include "common/text.h"

#define SYSTEM_CONFIG_PATH "/etc/berth/berth.conf"

static const struct option_spec file_specs[] = {
    {"config", "FILE", setting_path, offsetof(struct config, path),
     "the config file (~/.config/berth/berth.conf, else " SYSTEM_CONFIG_PATH
     "). Every option below is also a setting there."},
    {"check-config", NULL, option_bool, offsetof(struct config, check_only),
     "check the config file and the options, print the settings in effect, and exit"},
    {"nested", NULL, option_bool, offsetof(struct config, nested),
     "run inside a lease of another berthd, on the card that it holds"},
    {0},
};

static int apply_flags(int argc, char *const *argv, struct config *config) {
    struct option_group groups[1 + N_SETTING_GROUPS + 1] = {{NULL, file_specs, config}};
    const struct command_line command = {
        .name = "berthd",
        .description = "Grant leases on this host's GPUs, and grant the next only once the last "
                       "one's memory is back.",
        .examples = "berthd --gpu-backend amd --http 9477\n"
                    "berthd --headroom-mib 8G --allow gnome-shell,Xwayland\n"
                    "berthd --config ./berth.conf --check-config",
        .groups = groups,
    };

    settings_groups(config, groups + 1);

    /* The parser rearranges its argv, and a reload needs the original. */
    _cleanup_free_ char **words = (char **)calloc((size_t)argc + 1, sizeof(char *));
    if (!words)
        return log_oom();
    memcpy((void *)words, (const void *)argv, (size_t)argc * sizeof(char *));
    return options_parse(&command, argc, words);
}

/* A path under one of the XDG base directories. */
static char *user_path(const char *variable, const char *under_home, const char *name) {
    const char *base = getenv(variable), *home = getenv("HOME");

    if (!isempty(base))
        return text_format("%s/%s", base, name);
    if (isempty(home)) {
        const struct passwd *user = getpwuid(getuid());
        home = user ? user->pw_dir : "";
    }
    return text_format("%s/%s/%s", home, under_home, name);
}

static int apply_file(const char *chosen_path, struct config *config) {
    struct option_group groups[N_SETTING_GROUPS + 1];

    _cleanup_free_ char *own_path = user_path("XDG_CONFIG_HOME", ".config", "berth/berth.conf");
    if (!own_path)
        return log_oom();

    const char *path = chosen_path ?: access(own_path, F_OK) == 0 ? own_path : SYSTEM_CONFIG_PATH;
    if (!chosen_path && access(path, F_OK) < 0 && errno == ENOENT)
        return 0;

    config->path = strdup(path);
    if (!config->path)
        return log_oom();
    settings_groups(config, groups);
    return config_file_read(path, groups);
}

static char *copy_variable(const char *name) {
    const char *value = getenv(name);
    return isempty(value) ? NULL : strdup(value);
}

static int fill_paths(struct config *config) {
    if (!config->socket_path)
        config->socket_path = copy_variable("BERTH_SOCKET") ?: socket_path_user();
    if (!config->state_dir)
        config->state_dir = copy_variable("STATE_DIRECTORY")
                                ?: user_path("XDG_STATE_HOME", ".local/state", "berth");
    return config->socket_path && config->state_dir ? 0 : log_oom();
}

int config_load(int argc, char *const *argv, struct config *ret) {
    _cleanup_(config_done) struct config flags = {0}, config = {0};

    /* The flags are read twice: first to find the file, then to override it. */
    int r = apply_flags(argc, argv, &flags);
    if (r < 0)
        return r;

    settings_set_defaults(&config);
    r = apply_file(flags.path, &config);
    if (r < 0)
        return -EBADMSG;

    settings_drop_overridden_lists(&config, &flags);
    r = apply_flags(argc, argv, &config);
    if (r >= 0)
        r = fill_paths(&config);
    if (r < 0)
        return r;

    *ret = TAKE_VALUE(config, (struct config){0});
    return 0;
}

int config_exit_status(int r) {
    return r == -EBADMSG ? EXIT_FAILURE : options_exit_status(r);
}

void config_done(struct config *config) {
    free(TAKE_PTR(config->path));
    settings_free(config);
}

void config_replace(struct config *config, struct config *fresh) {
    settings_keep_fixed(fresh, config);
    config_done(config);
    *config = TAKE_VALUE(*fresh, (struct config){0});
}
