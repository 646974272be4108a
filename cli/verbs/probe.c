/* berthctl probe: one look at the cards, with no broker. */
#include "cli/verbs/verbs.h"
#include "cli/view/status.h"
#include "probe/snapshot.h"

struct probe_options {
    enum gpu_backend backend;
    const char *gpus, *sysroot;
    bool json;
};

static const char *const backends[] = {
    [GPU_BACKEND_AUTO] = "auto",
    [GPU_BACKEND_AMD] = "amd",
    [GPU_BACKEND_NVIDIA] = "nvidia",
    [GPU_BACKEND_ALL] = "all",
    NULL,
};

#define MEMBER(name) offsetof(struct probe_options, name)
static const struct option_spec specs[] = {
    {"json", NULL, option_bool, MEMBER(json), "print the status object", NULL},
    {"gpu-backend", "B", option_choice, MEMBER(backend), "auto, amd, nvidia or all", backends},
    {"gpu", "LIST", option_string, MEMBER(gpus), "the cards to show as scheduled, as for berthd",
     NULL},
    {"sysroot", "DIR", option_string, MEMBER(sysroot), "read DIR/sys and DIR/proc instead", NULL},
    {0},
};

int verb_probe(int argc, char **argv) {
    _cleanup_json_ cJSON *status = NULL;
    struct probe_options options = {0};
    struct probe probe;
    struct error error;
    const struct command_line command = {
        .name = "berthctl probe",
        .description =
            "Read the cards as the broker would, and show them. No broker is needed, and "
            "every GPU process is listed as a stowaway.",
        .examples = "berthctl probe\nberthctl probe --gpu-backend all --json",
        .groups = (const struct option_group[]){{NULL, specs, &options}, {0}},
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    if (probe_init(&probe, options.sysroot, options.backend, options.gpus, &error) < 0 ||
        report_snapshot(&probe, &status, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    return print_status(status, options.json);
}
