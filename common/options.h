/* Command lines, described by tables that give both the parsing and --help. The same tables can
 * read a config file. Long options only, and never abbreviated, so a new one breaks no script. */
#pragma once

#include "common/error.h"

struct option_spec;

/* Stores `value` in `member`, or says in `error` what was expected instead. */
typedef int option_parser(const struct option_spec *spec, const char *value, void *member,
                          struct error *error);

struct option_spec {
    const char *name;     /* without the dashes; NULL ends the table */
    const char *argument; /* its name in --help; NULL for a switch, which is parsed as "yes" */
    option_parser *parse;
    size_t offset; /* of the member in the group's target */
    const char *help;
    const char *const *choices; /* for option_choice and option_keyword; NULL-terminated */
};

/* Each with the type of its member. Strings are borrowed from argv. */
option_parser option_bool;   /* bool */
option_parser option_string; /* const char * */
option_parser
    option_nonempty;          /* const char *; refuses the "" that an unset shell variable leaves */
option_parser option_once;    /* as option_nonempty, and refuses to replace another value */
option_parser option_strings; /* struct option_strings; the option may be repeated */
option_parser option_choice;  /* int or an enum: the index in `choices` */
option_parser option_keyword; /* const char *: the entry of `choices` */
option_parser option_unsigned; /* unsigned, at most INT_MAX */
option_parser option_tokens;   /* the same, and "32k" is 32768 */
option_parser option_u64;      /* uint64_t */
option_parser option_double;   /* double */
option_parser option_mib;      /* uint64_t bytes; a bare number is MiB, and "2G" works too */
option_parser option_duration; /* usec_t */

struct option_strings {
    const char **items; /* the array is the caller's to free */
    size_t n_items;
};

struct option_group {
    const char *title;               /* a heading in --help; may be NULL */
    const struct option_spec *specs; /* NULL ends the list of groups */
    void *target;
};

struct command_line {
    const char *name;     /* "berthctl lease" */
    const char *operands; /* "[-- JOB...]"; NULL if it takes none */
    const char *description;
    const char *examples; /* one a line; may be NULL */
    const struct option_group *groups;
    /* The first operand starts another program's command line, and so ends the options.
     * Otherwise options and operands may be mixed. "--" always ends the options. */
    bool operands_are_command;
};

/* Parses argv[1] onwards. Moves the operands to the front of argv, NULL-terminated, and returns
 * their count. -ECANCELED once --help or --version is printed; any other error is logged. */
int options_parse(const struct command_line *command, int argc, char **argv);

#define EXIT_USAGE 2

/* The exit status for an error from options_parse(). */
static inline int options_exit_status(int r) {
    return r == -ECANCELED ? EXIT_SUCCESS : EXIT_USAGE;
}

const struct option_spec *option_find(const struct option_spec *specs, const char *name);

/* Finds the valid spelling nearest to a mistyped one: start with {.typed = word}, offer each
 * candidate, and read `nearest`. */
struct spelling {
    const char *typed;
    const char *nearest;
    size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);
