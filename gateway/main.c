/* berth-gateway: the program behind berthctl's verbs serve, pull and models. */

#include "common/log.h"
#include "common/process.h"
#include "common/text.h"
#include "gateway/engine/keeper.h"
#include "gateway/verbs/verbs.h"

/* berthctl passes its whole command line, with the verb first. With none, it is `serve`. */
static int run(int argc, char **argv) {
    const char *verb = argc > 1 ? argv[1] : "";

    if (streq(verb, KEEPER_VERB))
        _exit(keeper_main()); /* a swap waits for this, and there is nothing to flush */
    if (streq(verb, "models"))
        return gateway_verb_models(argc - 1, argv + 1);
    if (streq(verb, "pull"))
        return gateway_verb_pull(argc - 1, argv + 1);

    int n_skipped = streq(verb, "serve");
    return gateway_verb_serve(argc - n_skipped, argv + n_skipped);
}

int main(int argc, char **argv) {
    process_reserve_standard_streams();
    if (streq(program_invocation_name, "/proc/self/exe"))
        program_invocation_short_name = (char *)"berthctl";

    int status = run(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        log_error("cannot write the output: %m");
        return EXIT_FAILURE;
    }
    return status;
}
