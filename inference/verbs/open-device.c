/* Opening the device for the verbs that have no broker to tell. */
#include "inference/verbs/verbs.h"

/* exit() would run the runtime's own handlers, which wait for the GPU too. */
static void give_up(const char *reason, _unused_ void *userdata) {
    log_error("%s", reason);
    _exit(EXIT_FAILURE);
}

int verb_open_device(const struct verb_options *options, struct device **ret) {
    struct device_options wanted = options->device;
    struct error error;
    int r;

    wanted.on_hang = give_up;
    r = device_open(&wanted, ret, &error);
    if (r < 0)
        return log_error_errno(r, "%s", error.message);
    if (r == 0 && error.message[0])
        log_warning("%s", error.message);
    return r;
}
