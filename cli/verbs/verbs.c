#include "cli/verbs/verbs.h"

int options_parse_at_most_one(const struct command_line *command, int argc, char **argv) {
    int n_operands = options_parse(command, argc, argv);
    if (n_operands > 1)
        return log_error_errno(EINVAL, "unexpected argument \"%s\"; see %s --help", argv[1],
                               command->name);
    /* An unset shell variable leaves an empty operand. Refuse it, since the default may be every
     * lease. */
    if (n_operands == 1 && !*argv[0])
        return log_error_errno(EINVAL, "the name or id is empty");
    return n_operands;
}
