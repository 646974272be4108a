#include "client/lease/words.h"

#include "common/text.h"

/* Each list of options names those whose value is the next word, between blanks. */
struct runner {
    const char *program, *valued_options;
    unsigned n_operands; /* that come before the command */
};

static const struct runner runners[] = {
    {"chronic", "", 0},
    {"chrt", "", 1},
    {"conda", " -n --name -p --prefix --cwd ", 1},
    {"doas", " -u -C ", 0},
    {"env", " -u --unset -C --chdir ", 0},
    {"flock", " -w --timeout -E ", 1},
    {"ionice", " -c --class -n --classdata ", 0},
    {"micromamba", " -n --name -p --prefix ", 1},
    {"nice", " -n --adjustment ", 0},
    {"nohup", "", 0},
    {"numactl", " -N -m -C -i -p ", 0},
    {"pixi", " -e --environment ", 1},
    {"poetry", "", 1},
    {"runuser", " -u --user -g --group ", 0},
    {"setsid", "", 0},
    {"stdbuf", " -i -o -e ", 0},
    {"strace", " -o -e -s -E -u ", 0},
    {"su", " -s --shell -g --group ", 1},
    {"sudo", " -u --user -g --group -D --chdir -p ", 0},
    {"taskset", "", 1},
    {"time", " -f --format -o --output ", 0},
    {"timeout", " -s --signal -k --kill-after ", 1},
    {"unbuffer", "", 0},
    {"uv", " --with --python -p --project --directory --extra --group --env-file ", 1},
    {"xargs", " -a -d -E -I -L -n -P -s ", 0},
};

struct interpreter {
    const char *program; /* without a version, such as the 3.12 of python3.12 */
    const char *valued_options;
    const char *inline_options; /* the letters that say the code is in the command line */
};

static const struct interpreter interpreters[] = {
    {"python", " -W -X ", "c"}, {"pypy", " -W -X ", "c"},
    {"ipython", "", "c"},       {"bash", " -o -O -eo -euo ", "cs"},
    {"sh", " -o ", "cs"},       {"dash", " -o ", "cs"},
    {"zsh", " -o ", "cs"},      {"node", " -r --require ", "ep"},
    {"ruby", " -I -r ", "e"},   {"perl", " -I ", "eE"},
    {"julia", " -t -p ", "eE"}, {"Rscript", "", "e"},
};

/* These start a Python script, after more options than can be listed. */
#define LAUNCHERS                                                          \
    " torchrun accelerate deepspeed mpirun mpiexec torch.distributed.run " \
    "torch.distributed.launch "

bool words_list_has(const char *list, const char *word) {
    size_t size = strlen(word);

    for (const char *at = list; size > 0 && (at = strstr(at, word)); at++)
        if (at > list && at[-1] == ' ' && at[size] == ' ')
            return true;
    return false;
}

static const struct runner *find_runner(const char *program) {
    for (size_t i = 0; i < ELEMENTSOF(runners); i++)
        if (streq(basename(program), runners[i].program))
            return &runners[i];
    return NULL;
}

bool words_is_runner(const char *program) {
    return find_runner(program);
}

/* NULL if no command follows. */
static char *const *skip_runner(const struct runner *runner, char *const *words) {
    unsigned n_operands = runner->n_operands;

    for (words++; *words; words++) {
        if (words_list_has(runner->valued_options, *words) && words[1])
            words++;
        else if (**words == '-' || strchr(*words, '='))
            continue;
        else if (n_operands-- == 0)
            return words;
    }
    return NULL;
}

char *const *words_skip_runners(char *const *words) {
    for (const struct runner *runner; (runner = find_runner(*words));) {
        char *const *command = skip_runner(runner, words);
        if (!command)
            break;
        words = command;
    }
    return words;
}

static const struct interpreter *find_interpreter(const char *name) {
    for (size_t i = 0; i < ELEMENTSOF(interpreters); i++) {
        const char *version = startswith(name, interpreters[i].program);
        if (version && !version[strspn(version, "0123456789.")])
            return &interpreters[i];
    }
    return NULL;
}

/* The script or the module. If there is neither, the interpreter itself. */
static char *const *find_script(const struct interpreter *interpreter, char *const *words) {
    for (char *const *word = words + 1; *word; word++) {
        if (words_list_has(interpreter->valued_options, *word) && word[1])
            word++;
        else if (**word != '-')
            return word;
        else if (!(*word)[1] || ((*word)[1] != '-' && strpbrk(*word, interpreter->inline_options)))
            break;
    }
    return words;
}

static char *const *find_launched_script(char *const *words) {
    for (char *const *word = words + 1; *word; word++) {
        const char *extension = strrchr(*word, '.');
        if (**word != '-' && extension && streq(extension, ".py"))
            return word;
    }
    return words;
}

const char *words_job_name(char *const *words) {
    char *const *named = words_skip_runners(words);
    const struct interpreter *interpreter = find_interpreter(basename(*named));

    if (interpreter)
        named = find_script(interpreter, named);
    if (words_list_has(LAUNCHERS, basename(*named)))
        named = find_launched_script(named);
    return basename(*basename(*named) ? *named : *words);
}
