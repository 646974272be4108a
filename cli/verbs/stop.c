/* berthctl stop and cancel, which differ only in whether a running lease is touched. */
#include "cli/blocking/broker.h"
#include "cli/spool/withdraw.h"
#include "cli/verbs/verbs.h"
#include "common/terminal.h"
#include "common/text.h"

static const struct option_spec all_specs[] = {
    {"all", NULL, option_bool, 0,
     "go on even if the word names several users' leases, or is both an id and a name", NULL},
    {0},
};

struct withdrawal {
    enum message_op op;
    const char *outcome;
    struct client_options client;
    bool all;
};

/* `ret_reply` stays NULL if the word names only submitted jobs that the broker does not know. */
static int withdraw_named(const struct withdrawal *withdrawal, const char *word, cJSON *jobs,
                          cJSON **ret_reply) {
    _cleanup_free_ char *socket_path = broker_socket_path(withdrawal->client.socket), *lease = NULL,
                        *jobs_socket_path = NULL;
    _cleanup_json_ cJSON *request = message_new(withdrawal->op);
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    struct error error;

    if ((socket_path ? spool_withdraw(word, socket_path, jobs, &lease, &jobs_socket_path)
                     : log_oom()) < 0)
        return EXIT_FAILURE;
    if (streq(cJSON_GetStringValue(cJSON_GetArrayItem(jobs, 0)) ?: "", word))
        return 0;

    json_set_string(request, "engine", lease ?: word);
    if (withdrawal->all)
        json_set_bool(request, "all", true);
    int r = broker_query_start(&query, jobs_socket_path ?: socket_path, request,
                               BROKER_TIMEOUT_USEC, -EBADF, &error)
                ?: broker_await(&query, ret_reply, &error);
    if (r >= 0 || (query.refusal == REFUSAL_UNKNOWN_LEASE && cJSON_GetArraySize(jobs) > 0))
        return 0;
    return broker_failure(r, &error);
}

static int print_outcome(const struct withdrawal *withdrawal, const char *word, const cJSON *jobs,
                         const cJSON *answer) {
    const cJSON *leases = json_get(answer, "leases"), *engines = json_get(answer, "engines"), *id;
    int status = 0;

    if (withdrawal->client.json) {
        _cleanup_json_ cJSON *reply = message_new(withdrawal->op);

        json_set_string(reply, "engine", word);
        json_set(reply, "leases", leases ? cJSON_Duplicate(leases, true) : cJSON_CreateArray());
        if (cJSON_GetArraySize(jobs) > 0)
            json_set(reply, "jobs", cJSON_Duplicate(jobs, true));
        if (engines)
            json_set(reply, "engines", cJSON_Duplicate(engines, true));
        return print_json(reply);
    }
    cJSON_ArrayForEach(id, jobs)
        status = status ?: print_line("cancelled job %s", cJSON_GetStringValue(id));
    cJSON_ArrayForEach(id, engines)
        status =
            status
                ?: print_line("stopping the server %s", PRINTABLE(cJSON_GetStringValue(id) ?: "?"));
    cJSON_ArrayForEach(id, leases)
        status =
            status ?: print_line("%s %s", withdrawal->outcome, cJSON_GetStringValue(id) ?: "?");
    return status;
}

static int withdraw(struct command_line command, enum message_op op, const char *outcome, int argc,
                    char **argv) {
    _cleanup_json_ cJSON *jobs = cJSON_CreateArray(), *reply = NULL;
    struct withdrawal withdrawal = {.op = op, .outcome = outcome};

    command.operands = "NAME|ID";
    command.groups = (const struct option_group[]){
        {NULL, all_specs, &withdrawal.all}, {NULL, client_option_specs, &withdrawal.client}, {0}};
    int r = options_parse_at_most_one(&command, argc, argv);
    if (r == 0)
        r = log_error_errno(EINVAL, "say what to %s: %s NAME|ID", message_op_to_string(op),
                            command.name);
    if (r < 0)
        return options_exit_status(r);

    int status = withdraw_named(&withdrawal, argv[0], jobs, &reply);
    if (cJSON_GetArraySize(jobs) + cJSON_GetArraySize(json_get(reply, "leases")) > 0 ||
        json_get(reply, "engines"))
        return print_outcome(&withdrawal, argv[0], jobs, reply) ?: status;
    if (status == 0)
        log_error("nothing named \"%s\" to %s; see berthctl status", argv[0],
                  message_op_to_string(op));
    return status ?: EXIT_FAILURE;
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
