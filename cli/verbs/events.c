/* berthctl events: what the broker has done, and with --watch what it does next. */
#include "cli/blocking/events.h"
#include "cli/verbs/verbs.h"
#include "cli/view/status.h"

struct events_options {
    struct client_options client;
    uint64_t since;
    bool watch;
};

static const struct option_spec specs[] = {
    {"watch", NULL, option_bool, offsetof(struct events_options, watch),
     "go on with each new event, across restarts of the broker", NULL},
    {"since", "N", option_u64, offsetof(struct events_options, since),
     "only those whose number is above N", NULL},
    {0},
};

static int print_event(const cJSON *event, void *userdata) {
    const struct client_options *options = userdata;
    _cleanup_buffer_ struct buffer line = {0};

    if (options->json)
        return print_json(event);
    view_event(&line, event);
    return print_line("%4ju %s", (uintmax_t)json_get_u64(event, "seq", 0), buffer_string(&line));
}

static int print_events(const char *socket_path, struct events_options *options) {
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    struct error error;

    int r = socket_path ? events_ask(&query, socket_path, options->since, options->watch, &error)
                        : error_oom(&error);
    if (r < 0)
        return broker_failure(r, &error);

    for (;;) {
        int status = events_read(&query, &options->since, print_event, &options->client);
        if (status != 0 || !options->watch)
            return status;

        log_warning("the broker went away; waiting for it to come back");
        do
            (void)usleep(BROKER_REDIAL_USEC);
        while (events_ask(&query, socket_path, options->since, true, NULL) < 0);
    }
}

int verb_events(int argc, char **argv) {
    struct events_options options = {0};
    const struct command_line command = {
        .name = "berthctl events",
        .description = "Print the broker's recent events, one a line.",
        .examples = "berthctl events --watch\n"
                    "berthctl events --json | jq 'select(.kind == \"lease.stuck\")'",
        .groups =
            (const struct option_group[]){
                {NULL, specs, &options},
                {NULL, client_option_specs, &options.client},
                {0},
            },
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    _cleanup_free_ char *socket_path = broker_socket_path(options.client.socket);
    return print_events(socket_path, &options);
}
