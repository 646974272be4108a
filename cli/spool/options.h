/* The options of `berthctl submit`. A job's runner parses them again, from its entry. */
#pragma once

#include "cli/job/options.h"

struct submit_options {
    struct job_options job;
    struct option_strings after;
    uint64_t log_bytes;
    bool resume;
    const char *run;
};

#define SUBMIT_OPTIONS_INIT \
    ((struct submit_options){.job = JOB_OPTIONS_INIT, .log_bytes = 16 * MIB})
void submit_options_done(struct submit_options *options);
#define _cleanup_submit_options_ _cleanup_(submit_options_done)

/* As options_parse(). */
int submit_options_parse(struct submit_options *options, int argc, char **argv);
