#include <signal.h>

#include "brokerd/broker.h"
#include "brokerd/config/check.h"
#include "brokerd/config/load.h"
#include "brokerd/config/print.h"
#include "common/process.h"

int main(int argc, char **argv) {
    _cleanup_(config_done) struct config config = {0};

    int r = config_load(argc, argv, &config);
    if (r < 0)
        return config_exit_status(r);
    if (config_check(&config, argc, argv) < 0)
        return EXIT_FAILURE;
    if (config.check_only) {
        log_info("%s: OK", config.path ?: "no config file");
        return config_print(&config, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    }

    /* A closed log or a full quota is an error to report, never a reason to die. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    process_raise_descriptor_limit(); /* each waiter is a connection */
    return broker_run(&config, argc, argv) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
