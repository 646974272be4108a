/* berthctl reclaim: the ways out of a stuck lease. */
#include <inttypes.h>

#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"
#include "common/terminal.h"

struct reclaim_options {
    struct client_options client;
    bool confirm, accept;
    usec_t grace_usec;
};

#define MEMBER(name) offsetof(struct reclaim_options, name)
static const struct option_spec specs[] = {
    {"yes", NULL, option_bool, MEMBER(confirm), "send them SIGTERM, and later SIGKILL", NULL},
    {"grace", "T", option_duration, MEMBER(grace_usec), "the time between the two (10s)", NULL},
    {"accept", NULL, option_bool, MEMBER(accept),
     "write off memory that no process holds; the events and the history record it", NULL},
    {0},
};

static int print_holder(const cJSON *holder) {
    const char *skipped = json_get_string(holder, "skipped", NULL);
    const char *fate = json_get_bool(holder, "stopped") ? ": signalled" : "";

    return print_line("%s: PID %" PRIu64 " (%s) holds %s of VRAM and %s of GTT%s%s",
                      json_get_string(holder, "lease", "?"), json_get_u64(holder, "pid", 0),
                      json_get_string(holder, "name", "?"),
                      FORMAT_BYTES(json_get_u64(holder, "used", BYTES_UNKNOWN)),
                      FORMAT_BYTES(json_get_u64(holder, "gtt_used", 0)),
                      skipped ? ": left alone: " : fate, skipped ?: "");
}

static int print_loss(const cJSON *loss) {
    if (!json_get(loss, "residual"))
        return print_line("%s: wrote off an unknown amount", json_get_string(loss, "lease", "?"));
    return print_line("%s: wrote off %s of VRAM and %s of GTT", json_get_string(loss, "lease", "?"),
                      FORMAT_BYTES(json_get_u64(loss, "residual", BYTES_UNKNOWN)),
                      FORMAT_BYTES(json_get_u64(loss, "gtt_residual", 0)));
}

static int print_reply(const cJSON *reply, const struct reclaim_options *options) {
    const cJSON *holders = json_get(reply, "holders"), *losses = json_get(reply, "written_off");
    const cJSON *row;
    int status = EXIT_SUCCESS;

    cJSON_ArrayForEach(row, holders)
        status = status ?: print_holder(row);
    cJSON_ArrayForEach(row, losses)
        status = status ?: print_loss(row);

    if (cJSON_GetArraySize(holders) > 0 && !options->confirm)
        return status ?: print_line("Nothing was signalled; add --yes to end these processes.");
    if (cJSON_GetArraySize(holders) > 0 || cJSON_GetArraySize(losses) > 0)
        return status;
    if (options->accept)
        return print_line("No lease is stuck.");
    return print_line("No process of an ended lease holds memory. If one is stuck all the same, "
                      "--accept writes the loss off.");
}

int verb_reclaim(int argc, char **argv) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_RECLAIM), *reply = NULL;
    struct reclaim_options options = {.grace_usec = 10 * USEC_PER_SEC};
    const struct command_line command = {
        .name = "berthctl reclaim",
        .operands = "[ID]",
        .description = "List the processes that still hold an ended lease's memory. Only those "
                       "that the lease recorded are ever signalled, never a stowaway.",
        .examples = "berthctl reclaim\n"
                    "berthctl reclaim --yes train-7\n"
                    "berthctl reclaim --accept train-7",
        .groups =
            (const struct option_group[]){
                {NULL, specs, &options},
                {NULL, client_option_specs, &options.client},
                {0},
            },
    };

    int r = options_parse_at_most_one(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    json_set_string(request, "lease", argv[0]);
    json_set_bool(request, "confirm", options.confirm);
    json_set_bool(request, "accept", options.accept);
    json_set_seconds(request, "grace", options.grace_usec);
    int status = broker_ask(options.client.socket, request,
                            saturating_add(BROKER_TIMEOUT_USEC, options.grace_usec), &reply);
    if (status != 0)
        return status;
    return options.client.json ? print_json(reply) : print_reply(reply, &options);
}
