/* berthctl top: the status, redrawn, with the latest events below it. */
#include <limits.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <termios.h>

#include "cli/blocking/events.h"
#include "cli/job/signals.h"
#include "cli/verbs/verbs.h"
#include "cli/view/status.h"
#include "common/text.h"

#define ENTER_SCREEN "\033[?1049h\033[?25l" /* the alternate screen, with no cursor */
#define LEAVE_SCREEN "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_TO_END_OF_LINE "\033[K"
#define CLEAR_BELOW "\033[J"
#define INTERVAL_MIN_USEC (50 * USEC_PER_MSEC)

static const struct option_spec specs[] = {
    {"interval", "T", option_duration, 0, "the time between two looks (1s)", NULL},
    {0},
};

struct frame {
    struct terminal terminal;
    struct buffer text;
};

static void frame_done(struct frame *frame) {
    buffer_done(&frame->text);
}

static unsigned count_lines(const struct buffer *text) {
    unsigned n = 0;

    for (size_t i = 0; i < text->size; i++)
        n += text->data[i] == '\n';
    return n;
}

static int add_event(const cJSON *event, void *userdata) {
    _cleanup_buffer_ struct buffer line = {0};
    struct frame *frame = userdata;

    view_event(&line, event);
    buffer_puts(&frame->text, "  ");
    (void)terminal_text(&frame->terminal, &frame->text, STYLE_PLAIN, buffer_string(&line),
                        frame->terminal.columns - 2);
    buffer_putc(&frame->text, '\n');
    return 0;
}

/* As many as fill the screen. */
static void add_events(struct frame *frame, const char *socket_path, uint64_t last) {
    uint64_t room = saturating_sub(frame->terminal.rows, count_lines(&frame->text) + 3);
    uint64_t since = saturating_sub(last, room);
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;

    if (since == last || events_ask(&query, socket_path, since, false, NULL) < 0)
        return;
    buffer_putc(&frame->text, '\n');
    terminal_paragraph(&frame->terminal, &frame->text, STYLE_BOLD, "Events", 0);
    (void)events_read(&query, &since, add_event, frame);
}

static void compose(struct frame *frame, const char *socket_path) {
    _cleanup_broker_query_ struct broker_query query = BROKER_QUERY_INIT;
    _cleanup_json_ cJSON *request = message_new(MESSAGE_STATUS), *reply = NULL;

    if (broker_query_start(&query, socket_path, request, USEC_PER_SEC, -EBADF, NULL) < 0 ||
        broker_await(&query, &reply, NULL) < 0 || !json_get(reply, "status")) {
        terminal_paragraph(&frame->terminal, &frame->text, STYLE_BAD,
                           "The broker does not answer; still trying.", 0);
        return;
    }
    view_status(&frame->terminal, &frame->text, json_get(reply, "status"));
    add_events(frame, socket_path, json_get_u64(json_get(reply, "status"), "last_event", 0));
}

/* Which part of a status that is longer than the screen is shown. */
struct scroll {
    unsigned first_line, page_lines;
};

/* Overwrites the last frame in one write, so nothing flickers. */
static int draw(const char *socket_path, struct scroll *scroll) {
    _cleanup_(frame_done) struct frame frame = {.terminal = terminal_detect(STDOUT_FILENO)};
    _cleanup_buffer_ struct buffer screen = {0};

    compose(&frame, socket_path);
    unsigned n_lines = count_lines(&frame.text), n_shown = MIN(n_lines, frame.terminal.rows - 1);
    const char *line = buffer_string(&frame.text);

    scroll->page_lines = n_shown;
    scroll->first_line = MIN(scroll->first_line, n_lines - n_shown);
    buffer_puts(&screen, HOME);
    for (unsigned i = 0; i < scroll->first_line + n_shown; i++) {
        size_t size = strcspn(line, "\n") + 1;
        if (i >= scroll->first_line) {
            buffer_puts(&screen, CLEAR_TO_END_OF_LINE);
            buffer_append(&screen, line, size);
        }
        line += size;
    }
    buffer_puts(&screen, CLEAR_BELOW "q quits");
    if (n_shown < n_lines)
        buffer_printf(&screen, "; arrows scroll: %u-%u of %u", scroll->first_line + 1,
                      scroll->first_line + n_shown, n_lines);
    return print_text(&screen);
}

/* Acts on the key at the start of `input`, and returns its size. */
static size_t scroll_by_key(struct scroll *scroll, const char *input) {
    const int page = (int)scroll->page_lines, all = INT_MAX / 2;
    const struct {
        const char *keys[4];
        int n_lines;
    } moves[] = {
        {{"k", "\033[A", "\033OA"}, -1},
        {{"j", "\033[B", "\033OB"}, 1},
        {{"b", "\033[5~"}, -page},
        {{" ", "\033[6~"}, page},
        {{"g", "\033[H", "\033OH", "\033[1~"}, -all},
        {{"G", "\033[F", "\033OF", "\033[4~"}, all},
    };

    for (size_t i = 0; i < ELEMENTSOF(moves); i++)
        for (size_t k = 0; k < ELEMENTSOF(moves[i].keys) && moves[i].keys[k]; k++)
            if (startswith(input, moves[i].keys[k])) {
                int line = (int)scroll->first_line + moves[i].n_lines;
                scroll->first_line = (unsigned)MIN(MAX(line, 0), all);
                return strlen(moves[i].keys[k]);
            }
    return 1;
}

/* Returns whether to go on. */
static bool read_keys(struct scroll *scroll) {
    char input[64] = "";

    if (read(STDIN_FILENO, input, sizeof(input) - 1) <= 0)
        return false;
    for (const char *key = input; *key; key += scroll_by_key(scroll, key))
        if (*key == 'q' || *key == 'Q')
            return false;
    return true;
}

/* Redraws until the user quits or a signal arrives. Returns the signal's number, or 0. */
static int show(const char *socket_path, usec_t interval_usec, int signal_fd) {
    struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {isatty(STDIN_FILENO) ? 0 : -1, POLLIN, 0}};
    struct signalfd_siginfo info;
    struct scroll scroll = {0};

    while (draw(socket_path, &scroll) == EXIT_SUCCESS) {
        usec_t deadline_usec = saturating_add(now_usec(CLOCK_MONOTONIC), interval_usec);

        if (poll(fds, ELEMENTSOF(fds), poll_timeout_msec(deadline_usec)) <= 0)
            continue;
        if (fds[0].revents && read(signal_fd, &info, sizeof(info)) > 0 &&
            info.ssi_signo != SIGWINCH)
            return (int)info.ssi_signo;
        if (fds[1].revents && !read_keys(&scroll))
            break;
    }
    return 0;
}

static int show_on_own_screen(const char *socket_path, usec_t interval_usec, int signal_fd) {
    struct termios callers, keys;

    bool has_keyboard = tcgetattr(STDIN_FILENO, &callers) == 0;
    if (has_keyboard) {
        keys = callers;
        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        (void)tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    fputs(ENTER_SCREEN, stdout);

    int signal_number = show(socket_path, interval_usec, signal_fd);

    fputs(LEAVE_SCREEN, stdout);
    (void)fflush(stdout);
    if (has_keyboard)
        (void)tcsetattr(STDIN_FILENO, TCSANOW, &callers);
    return signal_number;
}

static int run_live(const char *socket_path, usec_t interval_usec) {
    static const int handled[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
    sigset_t signals;

    (void)sigemptyset(&signals);
    for (size_t i = 0; i < ELEMENTSOF(handled); i++)
        (void)sigaddset(&signals, handled[i]);
    _cleanup_close_ int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signal_fd < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) < 0) {
        log_error("cannot watch for signals: %m");
        return EXIT_FAILURE;
    }

    for (int number; (number = show_on_own_screen(socket_path, interval_usec, signal_fd)) != 0;)
        raise_unblocked(number); /* this returns after Ctrl-Z and fg */
    return EXIT_SUCCESS;
}

int verb_top(int argc, char **argv) {
    _cleanup_json_ cJSON *status = NULL;
    struct client_options options = {0};
    usec_t interval_usec = USEC_PER_SEC;
    const struct command_line command = {
        .name = "berthctl top",
        .description = "Show the status and the latest events, live, until q. The arrow and page "
                       "keys scroll. Into a pipe, or with "
                       "--json, print the status once.",
        .examples = "berthctl top\nberthctl top --interval 250ms",
        .groups =
            (const struct option_group[]){
                {NULL, specs, &interval_usec},
                {NULL, client_option_specs, &options},
                {0},
            },
    };

    int r = options_parse(&command, argc, argv);
    if (r < 0)
        return options_exit_status(r);

    _cleanup_free_ char *socket_path = broker_socket_path(options.socket);
    r = broker_status(socket_path, &status);
    if (r != 0)
        return r;
    if (!socket_path || options.json || !terminal_detect(STDOUT_FILENO).interactive)
        return print_status(status, options.json);
    return run_live(socket_path, MAX(interval_usec, INTERVAL_MIN_USEC));
}
