#include "cli/spool/options.h"

#define LOG_MIN_BYTES KIB

void submit_options_done(struct submit_options *options) {
    job_options_done(&options->job);
    free((void *)TAKE_PTR(options->after.items));
}

static int option_log_size(const struct option_spec *spec, const char *value, void *member,
                           struct error *error) {
    int r = option_mib(spec, value, member, error);
    return r >= 0 && *(uint64_t *)member < LOG_MIN_BYTES
               ? error_set(error, ERANGE, "it must be at least 1K")
               : r;
}

#define MEMBER(name) offsetof(struct submit_options, name)
static const struct option_spec specs[] = {
    {"after", "ID", option_strings, MEMBER(after),
     "run only once this submitted job has succeeded; may be repeated", NULL},
    {"log-mib", "N", option_log_size, MEMBER(log_bytes),
     "keep at most this much of the job's output, the newest (16)", NULL},
    {"resume", NULL, option_bool, MEMBER(resume),
     "after a reboot, queue the jobs that had not started", NULL},
    {"run", "ID", option_nonempty, MEMBER(run),
     "be the process that runs a stored job; submit does this itself", NULL},
    {0},
};

int submit_options_parse(struct submit_options *options, int argc, char **argv) {
    const struct command_line command = {
        .name = "berthctl submit",
        .operands = "-- JOB...",
        .operands_are_command = true,
        .description =
            "Queue a job, print its id and return. The job runs as under lease, in this folder and "
            "environment, and outlives the terminal and the login. See also jobs, wait and logs.",
        .examples = "id=$(berthctl submit --priority batch -- python train.py)\n"
                    "berthctl submit --after \"$id\" -- python evaluate.py\n"
                    "berthctl submit --resume",
        .groups =
            (const struct option_group[]){
                {NULL, specs, options},
                {NULL, client_option_specs, &options->job.lease.client},
                {"The request", lease_option_specs, &options->job.lease},
                {"A model for the job, at $OPENAI_BASE_URL", model_option_specs,
                 &options->job.lease},
                {"The job", job_option_specs, &options->job},
                {0},
            },
    };

    return options_parse(&command, argc, argv);
}
