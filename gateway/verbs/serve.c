/* berthctl serve: one port for every model, which stays up while it shares the card. */

#include <malloc.h>
#include <sys/stat.h>

#include "client/broker/exit-status.h"
#include "common/text.h"
#include "gateway/catalog/watch.h"
#include "gateway/loop.h"
#include "gateway/routes/key.h"
#include "gateway/upstream/saved-cache.h"
#include "gateway/verbs/verbs.h"

#define LISTEN_DEFAULT "127.0.0.1:8000"

struct serve_options {
    const char *config, *listen;
    bool no_key, check;
};

static const struct option_spec serve_specs[] = {
    {"config", "FILE", option_once, offsetof(struct serve_options, config),
     "the models, as in berth-models.conf(5); by default ~/.config/berth/models.conf", NULL},
    {"check-config", NULL, option_bool, offsetof(struct serve_options, check),
     "check the options and that file, and exit", NULL},
    {"listen", "ADDR", option_string, offsetof(struct serve_options, listen),
     "PORT or HOST:PORT; by default " LISTEN_DEFAULT, NULL},
    {"no-key", NULL, option_bool, offsetof(struct serve_options, no_key),
     "ask for no key; only on a loopback address", NULL},
    {0},
};

static const struct option_spec idle_specs[] = {
    {"idle", "T", option_duration, offsetof(struct upstream_settings, idle_usec),
     "unload a model after this long without a request", NULL},
    {"saved-cache", "SIZE", option_mib, offsetof(struct upstream_settings, saved_cache_bytes),
     "disk for each model's KV cache while it is unloaded (8G)", NULL},
    {0},
};

/* Prints what a client needs. `key` is NULL for one that the user gave, to keep it out of logs. */
static void announce(const struct gateway_loop *gateway, const char *url, const char *key) {
    const struct upstream *only = upstreams_only(&gateway->upstreams);

    if (gateway->upstreams.settings.lease.client.json) {
        _cleanup_json_ cJSON *json = cJSON_CreateObject();
        json_set_string(json, "url", url);
        json_set_string(json, "key", key);
        json_set_string(json, "model", only ? only->entry->name : NULL);
        cJSON *names = json_set_array(json, "models");
        LIST_FOREACH(struct upstream, upstream, &gateway->upstreams.all, link)
            json_set_string(names, NULL, upstream->entry->name);
        (void)json_print(stdout, json);
        return;
    }
    printf("OPENAI_BASE_URL=%s\n", url);
    if (key)
        printf("OPENAI_API_KEY=%s\n", key);
    (void)fflush(stdout);
}

/* The only model's file is checked before the URL is printed, so that a script gets no URL for a
 * server that is about to exit. */
static bool model_is_checked(const struct gateway_loop *gateway) {
    const struct upstream *only = upstreams_only(&gateway->upstreams);

    return !only || only->n_asks > 0;
}

static void watch_config(struct gateway_loop *gateway) {
    const char *path = gateway->upstreams.catalog.config_path;

    gateway->config_fd = path ? file_watch_open(path) : -EBADF;
    if (path && gateway->config_fd < 0)
        (void)log_warning_errno(gateway->config_fd,
                                "cannot watch %s: %m; send SIGHUP to have it read again", path);
}

static int serve(struct gateway_loop *gateway, const struct serve_options *options, const char *key,
                 bool key_is_made) {
    struct upstreams *upstreams = &gateway->upstreams;
    struct error error;
    char url[96];

    /* Left to itself, malloc raises this bound, and then keeps the memory of large bodies. */
    (void)mallopt(M_MMAP_THRESHOLD, 128 * KIB);
    proxy_init(&gateway->proxy, upstreams);

    int r = gateway_catch_signals(gateway);
    if (r < 0)
        error_format(&error, r, "cannot watch for signals: %m");
    r = r ?: http_client_new(&upstreams->settings.http, &error);
    r = r
            ?: gateway_port_open(&gateway->port, options->listen, options->no_key ? NULL : key,
                                 &gateway->proxy, &error);
    if (r < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }

    (void)snprintf(url, sizeof(url), "http://%s/v1", gateway->port.authority);
    gateway->key_fd = options->no_key ? -EBADF : gateway_key_listen(gateway->port.authority);
    if (registration_open(&gateway->registration, &upstreams->settings.lease, url, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_NO_BROKER;
    }
    watch_config(gateway);

    if (upstreams_only(upstreams))
        upstreams_only(upstreams)->wanted = true;
    if (gateway_run(gateway, model_is_checked)) {
        announce(gateway, url, key_is_made ? key : NULL);
        (void)gateway_run(gateway, NULL);
    }
    return gateway->exit_status;
}

static bool is_folder(const char *path) {
    struct stat st;

    return path && stat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

/* Returns 0, or an exit status. */
static int read_catalog(struct upstreams *upstreams, const char *config,
                        const char *default_config) {
    struct catalog *catalog = &upstreams->catalog;
    const char *model = TAKE_PTR(upstreams->settings.lease.model);
    struct error error;

    if (is_folder(config) && !model)
        model = TAKE_PTR(config);
    if (model && config && !is_folder(model)) {
        log_error("--model names one file and --config a file of models; put the model into %s",
                  config);
        return EXIT_USAGE;
    }
    if (!model && !config && default_config && access(default_config, F_OK) == 0)
        config = default_config;

    catalog->config_path = config;
    *(is_folder(model) ? &catalog->folder : &catalog->only_model) = model;
    upstreams->settings.is_only_model = catalog->only_model;
    if (upstreams_read(upstreams, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }

    if (upstreams->count == 0 && !model) {
        log_error("--model is required; see berthctl serve --help");
        return EXIT_USAGE;
    }
    if (upstreams->count == 0)
        log_warning("%s holds no GGUF file yet", model);
    return 0;
}

int gateway_verb_serve(int argc, char **argv) {
    struct serve_options options = {.listen = LISTEN_DEFAULT};
    _cleanup_free_ char *default_config = catalog_default_config_path();
    char key[GATEWAY_KEY_SIZE];
    _cleanup_(gateway_done) struct gateway_loop gateway = GATEWAY_INIT;
    struct upstream_settings *settings = &gateway.upstreams.settings;
    const struct command_line command = {
        .name = "berthctl serve",
        .description = "Serve models over the OpenAI, Anthropic and Ollama APIs. Each is loaded on "
                       "demand, and yields the card to jobs between replies. Meanwhile requests "
                       "wait; one that has waited for --wait gets a 503. --model may be a folder. "
                       "Models from berthctl pull are served too.\n"
                       "The key is $BERTH_API_KEY, or one that is made and printed.",
        .examples = "berthctl serve --config models.conf\n"
                    "berthctl serve --model ~/models --no-key --listen 11434\n"
                    "berthctl serve --model model.gguf --idle 10m --wait 2m",
        .groups =
            (const struct option_group[]){{"Model", model_option_specs, &settings->lease},
                                          {"Server", serve_specs, &options},
                                          {NULL, idle_specs, settings},
                                          {"Lease", lease_option_specs, &settings->lease},
                                          {NULL, client_option_specs, &settings->lease.client},
                                          {0}},
    };
    struct error error;

    *settings =
        (struct upstream_settings){LEASE_OPTIONS_INIT, USEC_INFINITY, SAVED_CACHE_DEFAULT_BYTES};
    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);
    settings->lease.name = settings->lease.name ?: "serve";

    if (gateway_key_from_environment(key, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_USAGE;
    }
    int status = read_catalog(&gateway.upstreams, options.config, default_config);
    if (status != 0 || options.check)
        return status;

    bool key_is_made = !*key && !options.no_key;
    if (key_is_made && key_generate(key) < 0) {
        log_error("cannot make a key: %m");
        return EXIT_FAILURE;
    }
    return serve(&gateway, &options, key, key_is_made);
}
