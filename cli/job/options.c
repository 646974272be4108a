#include "cli/job/options.h"

#include <strings.h>

#include "common/text.h"

#define MEMBER(name) offsetof(struct job_options, name)

void job_options_done(struct job_options *options) {
    free(TAKE_PTR(options->containers.items));
}

/* URLs are checked at once, or a mistake would show only at the first drain, perhaps days later. */
static int option_url(const struct option_spec *spec, const char *value, void *member,
                      struct error *error) {
    if (!startswith(value, "http://") && !startswith(value, "https://"))
        return error_set(error, EINVAL, "\"%s\" is not a URL such as http://127.0.0.1:8080", value);
    return option_string(spec, value, member, error);
}

/* "INT", "sigint" or "2". */
static int option_stop_signal(_unused_ const struct option_spec *spec, const char *value,
                              void *member, struct error *error) {
    const char *name = strncasecmp(value, "SIG", 3) == 0 ? value + 3 : value;
    uint64_t number = 0;

    if (parse_u64(value, &number) < 0)
        for (int i = 1; i < NSIG; i++)
            if (strcasecmp(sigabbrev_np(i) ?: "?", name) == 0 && sigabbrev_np(i))
                number = (uint64_t)i;
    if (number == 0 || number >= NSIG || number == SIGSTOP || number == SIGCONT)
        return error_set(error, EINVAL,
                         "\"%s\" is not a signal that can end a job, such as TERM, INT or USR1",
                         value);
    *(int *)member = (int)number;
    return 0;
}

const struct option_spec job_option_specs[] = {
    {"worker", NULL, option_bool, MEMBER(lease.worker),
     "with no model, have a worker prove the card before the job starts", NULL},
    {"container", "NAME", option_strings, MEMBER(containers),
     "count this podman or docker container's processes as the job's; may be repeated", NULL},
    {"grace", "T", option_duration, MEMBER(drain.grace_usec),
     "in a drain, the time from the stop signal to SIGKILL (30s)", NULL},
    {"stop-signal", "SIG", option_stop_signal, MEMBER(drain.stop_signal),
     "the signal that asks the job to end (TERM)", NULL},
    {0},
};

const struct option_spec engine_option_specs[] = {
    {"drain-slots", "URL", option_url, MEMBER(drain.slots_url),
     "first wait until this llama-server has no busy slot", NULL},
    {"drain-ollama", "URL", option_url, MEMBER(drain.ollama_url),
     "first have this Ollama unload each model as its requests end", NULL},
    {"drain-comfyui", "URL", option_url, MEMBER(drain.comfyui_url),
     "first wait until this ComfyUI's queue is empty", NULL},
    {"drain-max", "T", option_duration, MEMBER(drain.boundary_max_usec),
     "but no longer than this (10m)", NULL},
    {"drain-post", "URL", option_url, MEMBER(drain.unload.url),
     "then POST here, before the stop signal", NULL},
    {"drain-body", "JSON", option_string, MEMBER(drain.unload.body), "what to POST there ({})",
     NULL},
    {"restart", NULL, option_bool, MEMBER(restart),
     "after yielding, start again once nobody else wants the card", NULL},
    {"idle", "T", option_duration, MEMBER(drain.idle_usec),
     "once known to be idle for this long, yield to any priority (1m)", NULL},
    {"min-turn", "T", option_duration, MEMBER(lease.min_turn_usec),
     "do not yield this soon after the grant, unless idle", NULL},
    {"pinned", NULL, option_bool, MEMBER(lease.pinned), "never yield", NULL},
    {"park-post", "URL", option_url, MEMBER(drain.park.url),
     "POST here to give up the VRAM but keep the process (discrete cards only)", NULL},
    {"park-body", "JSON", option_string, MEMBER(drain.park.body), "what to POST there ({})", NULL},
    {"park-ttl", "T", option_duration, MEMBER(park_ttl_usec),
     "stop an engine that has been parked this long (30m)", NULL},
    {"resume-post", "URL", option_url, MEMBER(drain.resume.url),
     "POST here when a parked engine has the card again", NULL},
    {"resume-body", "JSON", option_string, MEMBER(drain.resume.body), "what to POST there ({})",
     NULL},
    {0},
};
