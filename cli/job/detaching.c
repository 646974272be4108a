#include "cli/job/detaching.h"

#include "client/lease/words.h"
#include "common/log.h"
#include "common/text.h"

#define TMUX_FORM "tmux new -d berthctl lease -- JOB"
#define SYSTEMD_FORM "systemd-run berthctl lease -- JOB"

/* How a program's options are written. The long ones stand between blanks. */
struct syntax {
    const char *valued_letters; /* short options that take a value */
    const char *long_switches;  /* long options that take none; NULL if none needs the next word */
};

struct scanned {
    char letters[32];     /* the short options that were given */
    char *const *operand; /* the first, or the NULL at the end */
};

/* Reads the options that follow words[0]. */
static struct scanned scan(char *const *words, struct syntax syntax) {
    struct scanned found = {.operand = words + 1};
    size_t n_letters = 0;

    for (const char *word; (word = *found.operand) && word[0] == '-'; found.operand++) {
        bool takes_next = word[1] == '-' && word[2] && syntax.long_switches && !strchr(word, '=') &&
                          !words_list_has(syntax.long_switches, word);

        for (const char *c = word + 1;
             word[1] != '-' && *c && n_letters + 1 < sizeof(found.letters); c++) {
            found.letters[n_letters++] = *c;
            if (strchr(syntax.valued_letters, *c)) {
                takes_next = !c[1];
                break;
            }
        }
        if (takes_next && found.operand[1])
            found.operand++;
    }
    return found;
}

static bool has_word(char *const *from, char *const *end, const char *list) {
    for (; from < end; from++)
        if (words_list_has(list, *from))
            return true;
    return false;
}

static int refuse(const char *what, const char *form) {
    return log_error_errno(
        EINVAL, "%s would return at once, and leave the job outside the lease's care; use: %s",
        what, form);
}

static int check_tmux(char *const *words) {
    char *const *command = scan(words, (struct syntax){"cfLST", NULL}).operand;

    if (!*command)
        return 0;
    if (words_list_has(" new-window neww split-window splitw send-keys send respawn-pane respawnp "
                       "respawn-window respawnw ",
                       *command))
        return refuse("tmux", TMUX_FORM);
    if (!streq(*command, "new") && !startswith(*command, "new-s"))
        return 0;
    if (strchr(scan(command, (struct syntax){"ceFfnstxy", NULL}).letters, 'd'))
        return refuse("tmux new -d", TMUX_FORM);
    log_warning("tmux's server runs the job, so the lease may miss it or take in other windows; "
                "use: tmux new berthctl lease -- JOB");
    return 0;
}

static int check_screen(char *const *words) {
    struct scanned options = scan(words, (struct syntax){"cehpsStT", NULL});

    if (strchr(options.letters, 'X') ||
        (strchr(options.letters, 'd') && strchr(options.letters, 'm')))
        return refuse("screen", "screen -dm berthctl lease -- JOB");
    return 0;
}

/* podman needs no such check: the containers that it starts descend from it. */
static int check_docker(char *const *words) {
    static const struct syntax syntax = {
        "acefHhlmpuvw", " --rm --detach --attach --interactive --tty --init --privileged "
                        "--read-only --publish-all --quiet --build --debug --tls --tlsverify "};
    char *const *verb = words;

    do
        verb = scan(verb, syntax).operand;
    while (*verb && words_list_has(" container compose ", *verb));
    if (!*verb || !words_list_has(" run exec up start ", *verb))
        return 0;

    struct scanned options = scan(verb, syntax);
    bool detaches = streq(*verb, "start")
                        ? !strpbrk(options.letters, "ai") &&
                              !has_word(verb, options.operand, " --attach --interactive ")
                        : strchr(options.letters, 'd') ||
                              has_word(verb, options.operand, " --detach --detach=true ");
    return detaches ? refuse("a detached docker",
                             "berthctl lease --container NAME -- docker run --name NAME IMAGE")
                    : 0;
}

static int check_systemd_run(char *const *words) {
    static const struct syntax syntax = {
        "CEHMpu",
        " --user --system --scope --wait --pty --pipe --shell --collect --quiet --same-dir "
        "--no-block --no-ask-password --remain-after-exit --send-sighup --help --version "};
    struct scanned options = scan(words, syntax);

    if (!*options.operand || has_word(words, options.operand, " --scope "))
        return 0;
    if (!strpbrk(options.letters, "tPS") &&
        !has_word(words, options.operand, " --wait --pty --pipe --shell "))
        return refuse("systemd-run without --scope", SYSTEMD_FORM);
    log_warning("systemd runs the job, so it is no member of the lease; add --scope, or "
                "use: " SYSTEMD_FORM);
    return 0;
}

int detaching_check(char *const *words, bool names_container) {
    words = words_skip_runners(words);
    const char *program = basename(*words);

    if (streq(program, "tmux"))
        return check_tmux(words);
    if (streq(program, "screen"))
        return check_screen(words);
    if (streq(program, "systemd-run"))
        return check_systemd_run(words);
    return streq(program, "docker") && !names_container ? check_docker(words) : 0;
}
