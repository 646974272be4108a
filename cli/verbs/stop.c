/* berthctl stop and cancel, which differ only in whether a running lease is touched. */
#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"
#include "common/terminal.h"

static const struct option_spec all_specs[] = {
    {"all", NULL, option_bool, 0,
     "go on even if the word names several users' leases, or is both an id and a name", NULL},
    {0},
};

static int withdraw(struct command_line command, enum message_op op, const char *outcome, int argc,
                    char **argv) {
    _cleanup_json_ cJSON *request = message_new(op), *reply = NULL;
    struct client_options options = {0};
    bool all = false;
    const cJSON *id;

    command.operands = "NAME|ID";
    command.groups = (const struct option_group[]){
        {NULL, all_specs, &all}, {NULL, client_option_specs, &options}, {0}};
    int r = options_parse_at_most_one(&command, argc, argv);
    if (r == 0)
        r = log_error_errno(EINVAL, "say what to %s: %s NAME|ID", message_op_to_string(op),
                            command.name);
    if (r < 0)
        return options_exit_status(r);

    json_set_string(request, "engine", argv[0]);
    if (all)
        json_set_bool(request, "all", true);
    int status = broker_ask(options.socket, request, BROKER_TIMEOUT_USEC, &reply);
    if (status != 0)
        return status;

    if (cJSON_GetArraySize(json_get(reply, "leases")) == 0) {
        log_error("nothing named \"%s\" to %s; see berthctl status", argv[0],
                  message_op_to_string(op));
        return EXIT_FAILURE;
    }
    if (options.json)
        return print_json(reply);
    cJSON_ArrayForEach(id, json_get(reply, "leases"))
        status = status ?: print_line("%s %s", outcome, cJSON_GetStringValue(id) ?: "?");
    return status;
}

int verb_stop(int argc, char **argv) {
    const struct command_line command = {
        .name = "berthctl stop",
        .description = "Drain the leases of that name or id, pinned or not, and cancel its "
                       "requests. A stopped engine is not restarted.",
        .examples = "berthctl stop llama-server\nberthctl stop train-7",
    };

    return withdraw(command, MESSAGE_STOP, "stopping", argc, argv);
}

int verb_cancel(int argc, char **argv) {
    const struct command_line command = {
        .name = "berthctl cancel",
        .description = "Take the requests of that name or id out of the queue. Their jobs never "
                       "run, and a lease that is already granted is left alone.",
        .examples = "berthctl cancel train-8",
    };

    return withdraw(command, MESSAGE_CANCEL, "cancelled", argc, argv);
}
