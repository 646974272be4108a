/* berth-worker: runs a model for one lease, and a few verbs that need no broker. */

#include "common/text.h"
#include "common/version.h"
#include "inference/verbs/verbs.h"

static const struct verb {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} verbs[] = {
    {"info", verb_info, "show the device that a model would run on"},
    {"tokenize", verb_tokenize, "print the token ids of standard input"},
    {"estimate", verb_estimate, "show the memory that a model would take"},
    {"bench", verb_bench, "time a model's start-up, prefill and decoding"},
    {"lease", verb_lease, "serve one lease; only berthd runs this"},
    {"selftest", verb_selftest, "check the GPU's results against the CPU's"},
    {"allocate", verb_allocate, "take GPU memory on cue, to see where it is counted"},
    {0},
};

static void print_help(FILE *out) {
    (void)fputs("Usage: berth-worker VERB [OPTION...]\n\nVerbs:\n", out);
    for (const struct verb *verb = verbs; verb->name; verb++)
        (void)fprintf(out, "  %-10s%s\n", verb->name, verb->summary);
    (void)fputs("\nFor a verb's options: berth-worker VERB --help\n", out);
}

static int check_output(int status) {
    if (status != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout)))
        return status;
    log_error("cannot write the output: %m");
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (streq(argv[1], "--help") || streq(argv[1], "-h")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (streq(argv[1], "--version")) {
        (void)puts("berth-worker " BERTH_VERSION);
        return EXIT_SUCCESS;
    }

    struct spelling spelling = {.typed = argv[1]};
    for (const struct verb *verb = verbs; verb->name; verb++) {
        if (streq(argv[1], verb->name))
            return check_output(verb->run(argc - 1, argv + 1));
        spelling_offer(&spelling, verb->name);
    }

    if (spelling.distance <= strlen(argv[1]) / 2)
        log_error("unknown verb \"%s\"; did you mean %s?", argv[1], spelling.nearest);
    else
        log_error("unknown verb \"%s\"; see berth-worker --help", argv[1]);
    return EXIT_USAGE;
}
