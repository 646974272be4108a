#include "common/options.h"

#include <ctype.h>
#include <limits.h>
#include <strings.h>

#include "common/array.h"
#include "common/text.h"
#include "common/units.h"
#include "common/version.h"

#define HELP_COLUMNS 80
#define HELP_INDENT 26
#define WORD_MAX 64 /* longer than any option's name */

void spelling_offer(struct spelling *spelling, const char *candidate) {
    size_t n = strnlen(spelling->typed, WORD_MAX), row[WORD_MAX + 1];

    /* Levenshtein distance, a row at a time. */
    for (size_t j = 0; j <= n; j++)
        row[j] = j;
    for (const char *c = candidate; *c; c++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= n; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)spelling->typed[j - 1]) != *c);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }

    /* A prefix counts as near: "headroom" should suggest "headroom-mib", though four letters
     * differ. */
    size_t distance = n > 2 && strncasecmp(candidate, spelling->typed, n) == 0 ? 1 : row[n];
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

static int find_choice(const char *const *choices, const char *value, struct error *error) {
    _cleanup_buffer_ struct buffer list = {0};
    struct spelling spelling = {.typed = value};

    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(choices[i], value) == 0)
            return i;
        spelling_offer(&spelling, choices[i]);
        buffer_printf(&list, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    return error_set(error, EINVAL, "\"%s\" is not one of %s; did you mean \"%s\"?", value,
                     buffer_string(&list), spelling.nearest);
}

int option_bool(_unused_ const struct option_spec *spec, const char *value, void *member,
                struct error *error) {
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};

    int r = find_choice(words, value, error);
    if (r < 0)
        return r;
    *(bool *)member = r % 2;
    return 0;
}

int option_string(_unused_ const struct option_spec *spec, const char *value, void *member,
                  _unused_ struct error *error) {
    *(const char **)member = value;
    return 0;
}

int option_nonempty(const struct option_spec *spec, const char *value, void *member,
                    struct error *error) {
    return *value ? option_string(spec, value, member, error)
                  : error_set(error, EINVAL, "the value is empty");
}

int option_once(const struct option_spec *spec, const char *value, void *member,
                struct error *error) {
    const char *earlier = *(const char **)member;

    if (earlier && !streq(earlier, value))
        return error_set(error, EINVAL, "only one can be given, not both %s and %s", earlier,
                         value);
    return option_nonempty(spec, value, member, error);
}

int option_strings(_unused_ const struct option_spec *spec, const char *value, void *member,
                   struct error *error) {
    struct option_strings *strings = member;

    return ARRAY_APPEND(strings->items, strings->n_items, value) < 0 ? error_oom(error) : 0;
}

int option_choice(const struct option_spec *spec, const char *value, void *member,
                  struct error *error) {
    int r = find_choice(spec->choices, value, error);
    if (r < 0)
        return r;
    *(int *)member = r;
    return 0;
}

int option_keyword(const struct option_spec *spec, const char *value, void *member,
                   struct error *error) {
    int r = find_choice(spec->choices, value, error);
    if (r < 0)
        return r;
    *(const char **)member = spec->choices[r];
    return 0;
}

/* Returns a parser's result, and fills `error` if that is a failure. */
static int explain(int r, const char *value, const char *expected, struct error *error) {
    if (r == -ERANGE)
        return error_set(error, r, "%s is too large", value);
    return r < 0 ? error_set(error, r, "\"%s\" is not %s", value, expected) : 0;
}

int option_u64(_unused_ const struct option_spec *spec, const char *value, void *member,
               struct error *error) {
    return explain(parse_u64(value, member), value, "a whole number", error);
}

int option_unsigned(_unused_ const struct option_spec *spec, const char *value, void *member,
                    struct error *error) {
    uint64_t number = 0;

    int r = parse_u64(value, &number);
    if (r < 0 || number > INT_MAX)
        return explain(r ?: -ERANGE, value, "a whole number", error);
    *(unsigned *)member = (unsigned)number;
    return 0;
}

int option_tokens(_unused_ const struct option_spec *spec, const char *value, void *member,
                  struct error *error) {
    size_t n_digits = strspn(value, "0123456789");
    bool scaled = value[n_digits] && strchr("kKmM", value[n_digits]) && !value[n_digits + 1];
    uint64_t number = 0;

    int r = scaled ? parse_size(value, 1, &number) : parse_u64(value, &number);
    if (r < 0 || number > INT_MAX)
        return explain(r ?: -ERANGE, value, "a number of tokens such as 4096 or 32k", error);
    *(unsigned *)member = (unsigned)number;
    return 0;
}

int option_double(_unused_ const struct option_spec *spec, const char *value, void *member,
                  struct error *error) {
    return explain(parse_double(value, member), value, "a number such as 0.5", error);
}

int option_mib(_unused_ const struct option_spec *spec, const char *value, void *member,
               struct error *error) {
    return explain(parse_size(value, MIB, member), value, "a size such as 2048 (MiB), 512M or 1.5G",
                   error);
}

int option_duration(_unused_ const struct option_spec *spec, const char *value, void *member,
                    struct error *error) {
    return explain(parse_duration(value, member), value, "a duration such as 500ms, 30s, 2m or 1h",
                   error);
}

const struct option_spec *option_find(const struct option_spec *specs, const char *name) {
    for (const struct option_spec *spec = specs; spec->name; spec++)
        if (streq(spec->name, name))
            return spec;
    return NULL;
}

/* The cursor is already at `indent`. A newline in the text is kept. */
static void print_wrapped(const char *text, int indent) {
    for (int column = indent; *text;) {
        int size = (int)strcspn(text, " \n");

        if (column > indent && column + 1 + size >= HELP_COLUMNS)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", size, text);
        text += size;
        if (*text == '\n')
            column = printf("\n%*s", indent, "") - 1;
        if (*text)
            text++;
    }
    putchar('\n');
}

static void print_option(const char *name, const char *argument, const char *help) {
    int column = printf("  --%s%s%s", name, argument ? " " : "", argument ?: "");

    if (column >= HELP_INDENT - 1) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_INDENT - column, "");
    print_wrapped(help, HELP_INDENT);
}

static void print_help(const struct command_line *command) {
    printf("Usage: %s [OPTION...]%s%s\n\n", command->name, command->operands ? " " : "",
           command->operands ?: "");
    print_wrapped(command->description, 0);

    printf("\nOptions:\n");
    print_option("help", NULL, "show this help");
    print_option("version", NULL, "show the version");
    for (const struct option_group *group = command->groups; group->specs; group++) {
        if (group->title)
            printf("\n%s:\n", group->title);
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            print_option(spec->name, spec->argument, spec->help);
    }

    if (command->examples)
        printf("\nExamples:\n");
    for (const char *line = command->examples; !isempty(line);) {
        size_t size = strcspn(line, "\n");
        printf("  %.*s\n", (int)size, line);
        line += size + (line[size] != '\0');
    }
}

static int report_unknown(const struct command_line *command, const char *word, const char *name) {
    struct spelling spelling = {.typed = name};

    for (const struct option_group *group = command->groups; group->specs; group++)
        for (const struct option_spec *spec = group->specs; spec->name; spec++)
            spelling_offer(&spelling, spec->name);
    if (spelling.nearest && spelling.distance <= strlen(name) / 2)
        return log_error_errno(EINVAL, "unknown option %s; did you mean --%s?", word,
                               spelling.nearest);
    return log_error_errno(EINVAL, "unknown option %s; see %s --help", word, command->name);
}

/* Applies the option in words[0], and returns how many words it took. */
static int parse_option(const struct command_line *command, char **words) {
    const char *start = startswith(words[0], "--") ?: words[0], *equals = strchrnul(start, '=');
    const struct option_group *group = command->groups;
    const struct option_spec *spec = NULL;
    char name[WORD_MAX];
    struct error error;

    (void)snprintf(name, sizeof(name), "%.*s", (int)(equals - start), start);
    while (group->specs && !(spec = option_find(group->specs, name)))
        group++;
    if (!spec)
        return report_unknown(command, words[0], name + strspn(name, "-"));

    bool takes_next = spec->argument && !*equals;
    const char *value = *equals ? equals + 1 : "yes";
    if (takes_next)
        value = words[1];
    if (!value || (takes_next && streq(value, "--")))
        return log_error_errno(EINVAL, "--%s needs a value: --%s %s", name, name, spec->argument);

    int r = spec->parse(spec, value, (char *)group->target + spec->offset, &error);
    if (r < 0)
        return log_error_errno(r, "--%s: %s", name, error.message);
    return 1 + takes_next;
}

int options_parse(const struct command_line *command, int argc, char **argv) {
    bool options_ended = false;
    int n_operands = 0;

    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];

        if (options_ended || word[0] != '-' || streq(word, "-")) {
            if (!command->operands)
                return log_error_errno(EINVAL, "unexpected argument \"%s\"; see %s --help", word,
                                       command->name);
            argv[n_operands++] = argv[i];
            options_ended |= command->operands_are_command;
        } else if (streq(word, "--")) {
            options_ended = true;
        } else if (streq(word, "--help") || streq(word, "-h")) {
            print_help(command);
            return -ECANCELED;
        } else if (streq(word, "--version")) {
            printf("%s " BERTH_VERSION "\n", program_invocation_short_name);
            return -ECANCELED;
        } else {
            int n_words = parse_option(command, argv + i);
            if (n_words < 0)
                return n_words;
            i += n_words - 1;
        }
    }

    argv[n_operands] = NULL;
    return n_operands;
}
