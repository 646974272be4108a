/* berthctl run: an engine under a lease that it gives up when another request wants the card. */
#include "cli/job/detaching.h"
#include "cli/job/supervise.h"
#include "cli/verbs/verbs.h"

static const char *find_conflict(const struct job_options *options, bool has_engine) {
    if (!has_engine)
        return "name the engine: berthctl run [OPTION...] -- ENGINE...";
    if (options->drain.unload.body && !options->drain.unload.url)
        return "--drain-body needs --drain-post";
    if (options->drain.resume.body && !options->drain.resume.url)
        return "--resume-body needs --resume-post";
    if ((options->drain.resume.url || options->drain.park.body || options->park_ttl_usec > 0) &&
        !options->drain.park.url)
        return "--resume-post, --park-body and --park-ttl need --park-post";
    return NULL;
}

int verb_run(int argc, char **argv) {
    _cleanup_job_options_ struct job_options options = JOB_OPTIONS_INIT;
    _cleanup_client_lease_ struct client_lease lease = CLIENT_LEASE_INIT;
    const struct command_line command = {
        .name = "berthctl run",
        .operands = "-- ENGINE...",
        .operands_are_command = true,
        .description =
            "As lease, but yield the card to a request of equal or higher priority: wait "
            "for a request boundary, POST --drain-post, send SIGTERM, and after --grace "
            "SIGKILL. An engine whose state cannot be read counts as busy.",
        .examples = "berthctl run --restart --drain-slots http://127.0.0.1:8080 \\\n"
                    "    -- llama-server -m model.gguf\n"
                    "berthctl run --drain-comfyui http://127.0.0.1:8188 --container comfy \\\n"
                    "    -- podman start --attach comfy",
        .groups =
            (const struct option_group[]){
                {NULL, client_option_specs, &options.lease.client},
                {"The request", lease_option_specs, &options.lease},
                {"Yielding", engine_option_specs, &options},
                {"The engine", job_option_specs, &options},
                {"A model for it, at $OPENAI_BASE_URL", model_option_specs, &options.lease},
                {0},
            },
    };

    options.lease.pinned = false;
    options.follow_members = true;
    int n_words = options_parse(&command, argc, argv);
    if (n_words < 0)
        return options_exit_status(n_words);

    const char *conflict = find_conflict(&options, n_words > 0);
    if (conflict) {
        log_error("%s", conflict);
        return EXIT_USAGE;
    }
    if (detaching_check(argv, options.containers.n_items > 0) < 0)
        return EXIT_USAGE;

    int status = lease_prepare(&lease, &options.lease, argv);
    if (status != 0)
        return status;
    json_set_seconds(lease.request, "patience", 0); /* --idle is its patience */
    json_set_bool(lease.request, "requeues", options.restart);
    if (options.park_ttl_usec > 0)
        json_set_seconds(lease.request, "park_ttl", options.park_ttl_usec);
    return supervise(&options, &lease, argv);
}
