/* berthctl serve, pull and models: become berth-gateway, which reads the options itself.
 *
 * The process keeps its PID, its signals and its command line. So the gateway's messages start with
 * "berthctl", and its exit status is that of the verb. */

#include <string.h>

#include "cli/verbs/verbs.h"
#include "common/process.h"

int verb_in_gateway(int argc, char **argv) {
    _cleanup_free_ char **words = (char **)calloc((size_t)argc + 2, sizeof(*words));
    _cleanup_free_ char *path = NULL;

    int r = words ? process_sibling_program("berth-gateway", &path) : -ENOMEM;
    if (r >= 0) {
        words[0] = program_invocation_name;
        memcpy((void *)(words + 1), (void *)argv, (size_t)argc * sizeof(*words));
        execv(path, words);
        r = negative_errno();
    }
    (void)log_error_errno(r, "%s needs %s, which is installed beside berthctl: %m", argv[0],
                          path ?: "berth-gateway");
    return EXIT_CANNOT_START;
}
