/* berthctl change: another priority for a lease or a request, or a new ttl. */
#include "cli/blocking/broker.h"
#include "cli/spool/entry.h"
#include "cli/spool/spool.h"
#include "cli/verbs/verbs.h"
#include "common/protocol.h"
#include "common/terminal.h"

struct change_options {
    const char *priority;
    usec_t ttl_usec;
};

static const struct option_spec specs[] = {
    {"priority", "P", option_keyword, offsetof(struct change_options, priority),
     "hold, foreground, interactive or batch",
     (const char *const[]){"hold", "foreground", "interactive", "batch", NULL}},
    {"ttl", "T", option_duration, offsetof(struct change_options, ttl_usec),
     "end the lease this long from now", NULL},
    {0},
};

static int ask(const struct change_options *options, const struct client_options *client,
               const char *name) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_CHANGE), *reply = NULL;

    json_set_string(request, "lease", name);
    json_set_string(request, "priority", options->priority);
    if (options->ttl_usec > 0)
        json_set_seconds(request, "ttl", options->ttl_usec);
    int status = broker_ask(client->socket, request, BROKER_TIMEOUT_USEC, &reply);
    if (status != 0 || client->json)
        return status ?: print_json(reply);

    return print_line("%s is %s%s%s", json_get_string(reply, "lease", "?"),
                      json_get_string(reply, "priority", "?"),
                      options->ttl_usec > 0 ? ", with a ttl of " : "",
                      options->ttl_usec > 0 ? FORMAT_DURATION(options->ttl_usec) : "");
}

int verb_change(int argc, char **argv) {
    _cleanup_entry_ struct entry job = ENTRY_INIT;
    struct change_options options = {0};
    struct client_options client = {0};
    const struct command_line command = {
        .name = "berthctl change",
        .operands = "NAME|ID",
        .description = "Give a request or a lease another priority, or extend its ttl. A request "
                       "keeps its time of arrival.",
        .examples = "berthctl change --priority interactive train-8\n"
                    "berthctl change --ttl 2h \"$BERTH_LEASE\"",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &client},
                                                {0}},
    };

    int r = options_parse_at_most_one(&command, argc, argv);
    if (r == 0 || (r > 0 && !options.priority && options.ttl_usec == 0))
        r = log_error_errno(EINVAL, "usage: berthctl change [--priority P] [--ttl T] NAME|ID");
    if (r < 0)
        return options_exit_status(r);

    _cleanup_close_ int spool_fd = spool_open(false, NULL);
    if (entry_open_named(&job, spool_fd, argv[0], NULL) < 0)
        return ask(&options, &client, argv[0]);

    if (entry_state(&job) != ENTRY_QUEUED && entry_state(&job) != ENTRY_RUNNING) {
        log_error("job %s is %s, and only one that is queued or running can be changed", argv[0],
                  entry_state_to_string(entry_state(&job)));
        return EXIT_FAILURE;
    }
    client.socket = job.submission.socket_path;
    return ask(&options, &client, job.progress.lease);
}
