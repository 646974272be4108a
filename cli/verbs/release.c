/* berthctl release: end a lease, and wait to hear whether its memory came back. */
#include "cli/blocking/broker.h"
#include "cli/verbs/verbs.h"
#include "client/lease/report.h"
#include "common/terminal.h"

int verb_release(int argc, char **argv) {
    _cleanup_json_ cJSON *request = message_new(MESSAGE_RELEASE), *ending = NULL;
    _cleanup_buffer_ struct buffer report = {0};
    struct client_options options = {0};
    const struct command_line command = {
        .name = "berthctl release",
        .operands = "[ID]",
        .description = "End a lease, by default the calling shell's, and wait until its memory is "
                       "back. That stops its worker and nothing else. The exit status is 1 if the "
                       "lease is stuck.",
        .examples = "berthctl lease; ./step1; ./step2; berthctl release\n"
                    "berthctl release train-7",
        .groups = (const struct option_group[]){{NULL, client_option_specs, &options}, {0}},
    };

    int r = options_parse_at_most_one(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    json_set_string(request, "lease", argv[0]);
    int status = broker_ask(options.socket, request, USEC_INFINITY, &ending);
    if (status != 0)
        return status;

    report_ending(&report, ending);
    status = options.json ? print_json(ending) : print_line("%s", buffer_string(&report));
    return message_op(ending) == MESSAGE_STUCK ? EXIT_FAILURE : status;
}
