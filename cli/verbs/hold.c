/* berthctl hold: take a card ahead of everyone, for maintenance or for a virtual machine. */
#include <signal.h>
#include <sys/signalfd.h>

#include "cli/job/supervise.h"
#include "cli/verbs/verbs.h"

static const struct option_spec vfio_specs[] = {
    {"vfio", NULL, option_bool, 0,
     "also stop probing the card, so that it can be bound to vfio-pci", NULL},
    {0},
};

static int hold_until_told(struct client_lease *lease) {
    sigset_t signals;

    int status = lease_acquire(lease);
    if (status != 0)
        return status;

    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGINT);
    (void)sigaddset(&signals, SIGTERM);
    _cleanup_close_ int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signal_fd >= 0)
        (void)sigprocmask(SIG_BLOCK, &signals, NULL);

    lease_say(lease, "holding %s (%s) until Ctrl-C, or berthctl release %s",
              json_get_string(lease->grant, "card", "the card"),
              json_get_string(lease->grant, "addr", ""), lease->id);
    while (lease->state == CLIENT_LEASE_HELD && lease->drain == DRAIN_NONE)
        if (lease_wait(lease, signal_fd)) {
            (void)sigwaitinfo(&signals, NULL);
            break;
        }

    (void)sigprocmask(SIG_UNBLOCK, &signals, NULL);
    lease_finish(lease);
    return EXIT_SUCCESS;
}

int verb_hold(int argc, char **argv) {
    struct job_options options = JOB_OPTIONS_INIT;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    bool vfio = false;
    const struct command_line command = {
        .name = "berthctl hold",
        .operands = "[-- COMMAND...]",
        .operands_are_command = true,
        .description =
            "Go to the head of the queue, drain the card, and keep it until the command "
            "exits, or with no command until Ctrl-C. A pinned lease is still waited for. "
            "Only root and the broker's own user may hold.",
        .examples = "berthctl hold --as driver-upgrade\n"
                    "berthctl hold --vfio --gpu 03:00.0 -- ./start-vm.sh",
        .groups =
            (const struct option_group[]){
                {NULL, vfio_specs, &vfio},
                {NULL, client_option_specs, &options.lease.client},
                {"The request", lease_option_specs, &options.lease},
                {0},
            },
    };

    options.lease.priority = "hold";
    int n_words = options_parse(&command, argc, argv);
    if (n_words < 0)
        return options_exit_status(n_words);

    const char *group = vfio ? "vfio" : "hold";
    options.lease.name = options.lease.name ?: group;
    int status = lease_prepare(&lease, &options.lease, n_words > 0 ? argv : NULL);
    if (status != 0)
        return status;
    json_set_string(lease.request, "group", group);
    return n_words > 0 ? supervise(&options, &lease, argv) : hold_until_told(&lease);
}
