/* The verbs of berth-worker, and the options that they share. */
#pragma once

#include "common/options.h"
#include "inference/device/device.h"
#include "inference/model/model.h"

/* Each takes the command line from its own name onwards, and returns the exit status. */
int verb_bench(int argc, char **argv);
int verb_estimate(int argc, char **argv);
int verb_allocate(int argc, char **argv);
int verb_info(int argc, char **argv);
int verb_lease(int argc, char **argv);
int verb_selftest(int argc, char **argv);
int verb_tokenize(int argc, char **argv);

/* A zeroed struct holds the defaults. */
struct verb_options {
    const char *model;
    struct device_options device;
    unsigned context_length, n_parallel, n_threads;
    enum kv_cache kv_cache;
    bool json;
};

/* Tables for a struct verb_options. A verb makes a group of each one that it takes. */
extern const struct option_spec model_option[];   /* --model */
extern const struct option_spec device_options[]; /* --device, --alloc, --hip-library */
extern const struct option_spec context_option[]; /* --context, --parallel, --kv-cache */
extern const struct option_spec threads_option[]; /* --threads */
extern const struct option_spec json_option[];    /* --json */

/* options_parse() for a verb with no operands, which also insists on --model if the verb takes it.
 * Pass a failure to options_exit_status(). */
int verb_parse(const struct command_line *command, int argc, char **argv);

/* tokenizer_check() against the model, with the way out if it is not supported. */
int verb_check_tokenizer(const struct gguf *gguf, const struct model *model, struct error *error);

/* device_open() for a verb that is run by hand: it logs a fallback or a failure, and ends the
 * process if the GPU hangs. */
int verb_open_device(const struct verb_options *options, struct device **ret);
/* The same for a verb that also needs the failure's message. */
int verb_try_device(const struct verb_options *options, struct device **ret, struct error *error);
