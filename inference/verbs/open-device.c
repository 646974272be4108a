/* Opens the device for the verbs that are run by hand, which report trouble on standard error. */
#include <signal.h>

#include "common/fileio.h"
#include "inference/device/memory.h"
#include "inference/verbs/verbs.h"

/* Uses _exit(), because exit() would run the runtime's handlers, which also wait for the GPU. */
static void give_up(const char *reason, _unused_ void *userdata) {
    log_error("%s", reason);
    _exit(EXIT_FAILURE);
}

/* ROCm's last line before it aborts is often an assertion that says nothing about the cause, so the
 * worker adds a line of its own. The signal then ends the process as usual. */
static void report_abort(int signal_number) {
    static const char line[] = "berth-worker: aborted while using the GPU; ROCm does that when a "
                               "kernel faults or the GPU is reset\n";

    (void)write_all(STDERR_FILENO, line, sizeof(line) - 1);
    (void)raise(signal_number);
}

int verb_try_device(const struct verb_options *options, struct device **ret, struct error *error) {
    const struct sigaction on_abort = {.sa_handler = report_abort, .sa_flags = SA_RESETHAND};
    struct device_options wanted = options->device;
    int r;

    wanted.on_hang = give_up;
    r = device_prepare_environment(error) ?: device_open(&wanted, ret, error);
    if (r < 0)
        return log_error_errno(r, "%s", error->message);
    if (r == 0 && error->message[0])
        log_warning("%s", error->message);
    if (r == 0 || wanted.describe_only)
        return r;

    (void)sigaction(SIGABRT, &on_abort, NULL);
    if (device_avoid_refused_managed(*ret))
        log_warning("HIP refuses managed memory, so this run uses --alloc device");
    return r;
}

int verb_open_device(const struct verb_options *options, struct device **ret) {
    return verb_try_device(options, ret, &(struct error){0});
}
