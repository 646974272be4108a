/* berthctl: picks the verb. */

#include "cli/verbs/verbs.h"
#include "common/process.h"
#include "common/text.h"
#include "common/version.h"

static const struct verb {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} verbs[] = {
    {"lease", verb_lease, "run a job in its turn on a card, or hold one for this shell"},
    {"release", verb_release, "end a lease, and wait for its memory"},
    {"run", verb_run, "as lease, for an engine that yields to others"},
    {"submit", verb_submit, "queue a job that outlives the terminal, and print its id"},
    {"jobs", verb_jobs, "list your submitted jobs and their results"},
    {"wait", verb_wait, "wait for submitted jobs, and exit with their status"},
    {"logs", verb_logs, "print a submitted job's output"},
    {"generate", verb_generate, "run a model on one prompt"},
    {"serve", verb_in_gateway, "serve models on one port, on demand, and yield to jobs"},
    {"models", verb_in_gateway, "list the models, or load or unload one"},
    {"pull", verb_in_gateway, "download a model from the Hugging Face hub"},
    {"hold", verb_hold, "take a card ahead of everyone, or for a virtual machine"},
    {"status", verb_status, "show the cards, their holders and the queue"},
    {"top", verb_top, "show that live"},
    {"why", verb_why, "say what a request is waiting for"},
    {"events", verb_events, "print what the broker has done"},
    {"history", verb_history, "list finished leases"},
    {"probe", verb_probe, "read the cards, with no broker"},
    {"stop", verb_stop, "drain a lease"},
    {"cancel", verb_cancel, "take a request out of the queue"},
    {"change", verb_change, "give a request another priority, or a lease a new ttl"},
    {"reclaim", verb_reclaim, "get out of a stuck lease"},
    {"doctor", verb_doctor, "check this host and its cards, and print a report"},
    {"service", verb_service, "install or remove the broker's systemd units"},
};

static void print_help(FILE *file) {
    fputs("Usage: berthctl VERB [OPTION...]\n\n"
          "Take turns on a GPU. A lease is granted once the last holder's memory is back.\n\n"
          "Verbs:\n",
          file);
    for (size_t i = 0; i < ELEMENTSOF(verbs); i++)
        fprintf(file, "  %-10s%s\n", verbs[i].name, verbs[i].summary);
    fputs("\nExamples:\n"
          "  berthctl lease -- python train.py\n"
          "  berthctl generate --model model.gguf 'Why is the sky blue?'\n"
          "  berthctl status\n\n"
          "See berthctl VERB --help, and berthctl(1).\n",
          file);
}

static int run_verb(int argc, char **argv) {
    struct spelling spelling = {.typed = argv[0]};

    for (size_t i = 0; i < ELEMENTSOF(verbs); i++) {
        if (streq(argv[0], verbs[i].name))
            return verbs[i].run(argc, argv);
        spelling_offer(&spelling, verbs[i].name);
    }

    if (argv[0][0] == '-')
        log_error("the verb comes before %s; see berthctl --help", argv[0]);
    else if (spelling.distance <= strlen(argv[0]) / 2)
        log_error("unknown verb \"%s\"; did you mean \"%s\"?", argv[0], spelling.nearest);
    else
        log_error("unknown verb \"%s\"; see berthctl --help", argv[0]);
    return EXIT_USAGE;
}

/* People also write "berthctl --socket PATH status". */
static void move_verb_first(int argc, char **argv) {
    int at = 0;

    while (at < argc && (streq(argv[at], "--json") || startswith(argv[at], "--socket")))
        at += streq(argv[at], "--socket") ? 2 : 1;
    if (at >= argc)
        return;

    char *verb = argv[at];
    memmove((void *)(argv + 1), (void *)argv, (size_t)at * sizeof(*argv));
    argv[0] = verb;
}

static int run(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (streq(argv[1], "help") && argc > 2)
        return run_verb(2, (char *[]){argv[2], (char[]){"--help"}, NULL});
    if (streq(argv[1], "help") || streq(argv[1], "--help") || streq(argv[1], "-h")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (streq(argv[1], "--version")) {
        puts("berthctl " BERTH_VERSION);
        return EXIT_SUCCESS;
    }
    move_verb_first(argc - 1, argv + 1);
    return run_verb(argc - 1, argv + 1);
}

int main(int argc, char **argv) {
    process_reserve_standard_streams();

    int status = run(argc, argv);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        log_error("cannot write the output: %m");
        return EXIT_FAILURE;
    }
    return status;
}
