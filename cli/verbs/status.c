/* berthctl status. */
#include "cli/view/status.h"
#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"

int verb_status(int argc, char **argv) {
    struct client_options options = {0};
    _cleanup_json_ cJSON *status = NULL;
    const struct command_line command = {
        .name = "berthctl status",
        .description = "Show each card's pools and holder, host headroom, the queue and stowaways.",
        .examples = "berthctl status\n"
                    "berthctl status --json | jq '.gpus[0].gtt_used'",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    r = broker_status(options.socket, &status);
    if (r != 0)
        return r;
    return print_status(status, options.json);
}
