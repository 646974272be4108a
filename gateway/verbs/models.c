/* berthctl models: lists the models, and has a gateway load or unload one. */

#include <math.h>
#include <strings.h>

#include "client/broker/exit-status.h"
#include "client/lease/request.h"
#include "common/http/client.h"
#include "common/terminal.h"
#include "common/text.h"
#include "gateway/catalog/catalog.h"
#include "gateway/routes/key.h"
#include "gateway/verbs/status.h"
#include "gateway/verbs/verbs.h"

#define NAME_COLUMNS_MAX 72

static bool is_listed(const cJSON *rows, const char *name) {
    const cJSON *row;

    cJSON_ArrayForEach(row, rows)
        if (strcasecmp(json_get_string(row, "name", ""), name) == 0)
            return true;
    return false;
}

/* The gateway learns a size only when the lease ends, and the broker has it sooner. */
static void measure_model(cJSON *row, const cJSON *status) {
    const cJSON *lease;

    cJSON_ArrayForEach(lease, json_get(status, "leases")) {
        uint64_t bytes = MAX(json_get_u64(lease, "peak", 0), json_get_u64(lease, "gtt_peak", 0));

        bytes = MAX(bytes, json_get_u64(lease, "host_peak", 0));
        if (bytes > 0 && streq(json_get_string(lease, "id", ""), json_get_string(row, "lease", "")))
            request_replace(row, "bytes", cJSON_CreateNumber((double)bytes));
    }
}

static void add_served_models(cJSON *rows, const cJSON *status) {
    const cJSON *gateway, *model;

    cJSON_ArrayForEach(gateway, json_get(status, "engines"))
        cJSON_ArrayForEach(model, json_get(gateway, "models")) {
            cJSON *row = cJSON_Duplicate(model, true);

            json_set_string(row, "url", json_get_string(gateway, "url", NULL));
            if (!json_get(row, "bytes"))
                measure_model(row, status);
            json_set(rows, NULL, row);
        }
}

static int add_known_models(cJSON *rows, const char *config, struct error *error) {
    _cleanup_free_ char *default_config = catalog_default_config_path();
    _cleanup_(catalog_done) struct catalog catalog = {.config_path = config};

    if (!config && default_config && access(default_config, F_OK) == 0)
        catalog.config_path = default_config;
    int r = catalog_read(&catalog, error);

    for (size_t i = 0; i < catalog.entries.count; i++) {
        const struct model_entry *entry = catalog.entries.items[i];

        if (is_listed(rows, entry->name))
            continue;
        cJSON *row = json_set_object(rows, NULL);
        json_set_string(row, "name", entry->name);
        json_set_string(row, "state", "known");
        json_set_u64(row, "bytes", model_file_facts(entry->model).bytes);
        json_set_string(row, "model", entry->model);
    }
    return r;
}

static void append_figure(struct buffer *out, const cJSON *row, const char *key, int n_decimals) {
    double figure = json_get_double(row, key, NAN);

    if (isnan(figure))
        buffer_printf(out, " %8s", "-");
    else
        buffer_printf(out, " %8.*f", n_decimals, figure);
}

static int print_table(const cJSON *rows) {
    struct terminal terminal = terminal_detect(STDOUT_FILENO);
    _cleanup_buffer_ struct buffer out = {0};
    size_t width = strlen("MODEL");
    const cJSON *row;

    if (cJSON_GetArraySize(rows) == 0)
        return print_line("No models are known; see berthctl pull --help.");
    cJSON_ArrayForEach(row, rows)
        width = MAX(width, MIN(strlen(json_get_string(row, "name", "")), NAME_COLUMNS_MAX));

    buffer_printf(&out, "%-*s  %-11s %10s %8s %8s %8s\n", (int)width, "MODEL", "STATE", "SIZE",
                  "LOADS", "WAITS", "TOKENS/S");
    cJSON_ArrayForEach(row, rows) {
        unsigned used =
            terminal_text(&terminal, &out, STYLE_PLAIN, json_get_string(row, "name", ""), 1024);

        buffer_printf(&out, "%*s  %-11s %10s", (int)saturating_sub(width, used), "",
                      PRINTABLE(json_get_string(row, "state", "")),
                      FORMAT_BYTES(json_get_u64(row, "bytes", BYTES_UNKNOWN)));
        append_figure(&out, row, "loads", 0);
        append_figure(&out, row, "waits", 0);
        append_figure(&out, row, "tokens_per_second", 1);
        buffer_putc(&out, '\n');
    }
    return print_text(&out);
}

/* Without a broker no gateway serves anything, and the files can still be listed. */
static int list_models(const struct client_options *options, const char *config) {
    _cleanup_json_ cJSON *status = NULL, *list = cJSON_CreateObject();
    cJSON *rows = json_set_array(list, "models");
    struct error error;

    int r = broker_status(options, &status, &error);
    if (r < 0 && r != -ENOENT && r != -ECONNREFUSED)
        log_warning("%s", error.message);
    add_served_models(rows, status);
    if (add_known_models(rows, config, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    return options->json ? print_json(list) : print_table(rows);
}

/* The user's own gateways come first, and of those one that lists the name. A name that none lists
 * may still be an alias. */
static const cJSON *choose_gateway(const cJSON *status, const char *name) {
    const cJSON *gateway, *best = NULL;
    unsigned best_rank = 0;

    cJSON_ArrayForEach(gateway, json_get(status, "engines")) {
        unsigned rank = 1U + is_listed(json_get(gateway, "models"), name) +
                        2U * (json_get_u64(gateway, "uid", geteuid()) == geteuid());

        if (rank > best_rank) {
            best = gateway;
            best_rank = rank;
        }
    }
    return best;
}

static int post_to_gateway(const cJSON *gateway, const char *action, const char *name,
                           struct error *error) {
    const char *address = startswith(json_get_string(gateway, "url", ""), "http://") ?: "";
    _cleanup_free_ char *authority = strndup(address, strcspn(address, "/"));
    _cleanup_free_ char *url = text_format("http://%s/models/%s", authority ?: "", action);
    _cleanup_json_ cJSON *request = cJSON_CreateObject(), *answer = NULL;
    _cleanup_http_client_ struct http_client *client = NULL;
    _cleanup_buffer_ struct buffer reply = {0};
    char key[GATEWAY_KEY_SIZE];

    json_set_string(request, "model", name);
    _cleanup_free_ char *body = json_format(request);
    if (!authority || !url || !body)
        return error_oom(error);

    /* $BERTH_API_KEY is not tried: any user can register a URL, and would be sent it. */
    gateway_key_fetch(authority, key);
    int r = http_client_new(&client, error)
                ?: http_perform(
                       client,
                       &(struct http_request){.url = url, .body = body, .key = *key ? key : NULL},
                       &reply, error);
    if (r < 0 || http_succeeded(r))
        return MIN(r, 0);
    if (r == 401)
        return error_set(error, EACCES, "the gateway at %s is another user's", authority);

    (void)json_parse_object(buffer_string(&reply), reply.size, &answer);
    for (const char *line = json_get_string(json_get(answer, "error"), "message", "");
         *(line += strspn(line, "\n")); line += strcspn(line, "\n"))
        log_error("%.*s", (int)strcspn(line, "\n"), line);
    return error_set(error, EIO, "cannot %s %s", action, name);
}

static int manage(const struct client_options *options, const char *action, const char *name) {
    _cleanup_json_ cJSON *status = NULL;
    struct error error;

    if (broker_status(options, &status, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_NO_BROKER;
    }

    const cJSON *gateway = choose_gateway(status, name);
    int r = gateway
                ? post_to_gateway(gateway, action, name, &error)
                : error_set(&error, ENOENT, "no gateway is running; start one with berthctl serve");
    if (r < 0)
        log_error("%s", error.message);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int gateway_verb_models(int argc, char **argv) {
    static const struct option_spec config_specs[] = {
        {"config", "FILE", option_once, 0,
         "list this file's models too; by default ~/.config/berth/models.conf", NULL},
        {0},
    };
    struct client_options options = {0};
    const char *config = NULL;
    const struct command_line command = {
        .name = "berthctl models",
        .operands = "[load|unload NAME]",
        .description =
            "List the models that are served or downloaded. With load, wait until a gateway has "
            "loaded one. With unload, wait until its replies have ended and its memory is back.",
        .examples = "berthctl models\nberthctl models unload qwen",
        .groups = (const struct option_group[]){{NULL, config_specs, (void *)&config},
                                                {NULL, client_option_specs, &options},
                                                {0}},
    };

    int n_operands = options_parse(&command, argc, argv);
    if (n_operands < 0)
        return options_exit_status(n_operands);
    if (n_operands == 0 || (n_operands == 1 && streq(argv[0], "list")))
        return list_models(&options, config);
    if (n_operands == 2 && *argv[1] && (streq(argv[0], "load") || streq(argv[0], "unload")))
        return manage(&options, argv[0], argv[1]);
    log_error("expected \"load NAME\" or \"unload NAME\"; see berthctl models --help");
    return EXIT_USAGE;
}
