#include "gateway/engine/process.h"

#include <signal.h>
#include <sys/socket.h>

#include "common/fileio.h"
#include "common/http/listener.h"
#include "common/text.h"
#include "gateway/engine/keeper.h"

#define OUTPUT_KEPT_BYTES (32 * KIB)
#define OUTPUT_READ_MAX_BYTES (256 * KIB) /* in one turn, so that a flood holds nobody up */
#define LAST_LINES_MAX 12
#define LAST_LINES_MAX_BYTES 800 /* they must fit in an error's message */

void engine_process_done(struct engine_process *process) {
    subprocess_done(&process->keeper);
    buffer_done(&process->output);
}

int engine_process_hold(struct engine_process *process, struct error *error) {
    /* This path still leads to the running program after an upgrade has replaced its file. */
    static const char *const argv[] = {"/proc/self/exe", KEEPER_VERB, NULL};

    process->output_ended = false;
    int r = subprocess_start(&process->keeper, argv, SUBPROCESS_DIALOGUE, USEC_INFINITY);
    return r < 0 ? error_set(error, r, "cannot start a process: %m") : 0;
}

/* The kernel gives out odd ports for bind() and even ones for connect(), so the port is very likely
 * still free when the engine binds it. */
static int choose_port(unsigned *ret, struct error *error) {
    struct http_listener listener;

    int r = http_listen("127.0.0.1:0", &listener, error);
    if (r < 0)
        return r;
    safe_close(listener.fd);
    *ret = (unsigned)strtoul(strchr(listener.authority, ':') + 1, NULL, 10);
    return 0;
}

static void append_filled_in(cJSON *array, const char *word, unsigned port) {
    _cleanup_buffer_ struct buffer text = {0};

    while (*word) {
        const char *rest;

        if ((rest = startswith(word, "${PORT}")) || (streq(word, "$PORT") && (rest = "")))
            buffer_printf(&text, "%u", port);
        else if ((rest = startswith(word, "${HOST}")))
            buffer_puts(&text, "127.0.0.1");
        else
            buffer_putc(&text, *word);
        word = rest ?: word + 1;
    }
    /* json_set_string() would replace the bytes of a path that is not UTF-8. */
    json_set(array, NULL, text.failed ? NULL : cJSON_CreateString(buffer_string(&text)));
}

int engine_process_start(struct engine_process *process, const struct words *command,
                         const struct words *environment, const char *folder, const cJSON *grant,
                         struct error *error) {
    _cleanup_json_ cJSON *order = cJSON_CreateObject();

    int r = choose_port(&process->port, error);
    if (r < 0)
        return r;

    cJSON *argv = json_set_array(order, "argv"), *variables = json_set_array(order, "env");
    for (size_t i = 0; i < command->count; i++)
        append_filled_in(argv, command->items[i], process->port);
    append_filled_in(variables, "PORT=${PORT}", process->port);
    for (size_t i = 0; i < environment->count; i++)
        append_filled_in(variables, environment->items[i], process->port);
    json_set_string(order, "folder", folder);
    json_set_string(order, "container", command_container_name(command));
    json_set(order, "grant", cJSON_Duplicate(grant, true));

    buffer_done(&process->output);
    process->last_output_usec = now_usec(CLOCK_MONOTONIC);
    _cleanup_free_ char *line = json_format(order);
    if (!line)
        return error_oom(error);
    r = write_all(process->keeper.socket_fd, line, strlen(line))
            ?: write_all(process->keeper.socket_fd, "\n", 1);
    return r < 0 ? error_set(error, r, "cannot start the engine: %m") : 0;
}

void engine_process_stop(struct engine_process *process) {
    if (!engine_process_is_alive(process))
        return;
    process->keeper.deadline_usec = now_usec(CLOCK_MONOTONIC) + KEEPER_EXIT_MAX_USEC;
    (void)kill(process->keeper.pid, SIGTERM);
    (void)kill(process->keeper.pid, SIGCONT);
}

int engine_process_output_fd(const struct engine_process *process) {
    return process->output_ended ? -EBADF : process->keeper.socket_fd;
}

static void read_output(struct engine_process *process) {
    char block[16 * KIB];

    for (size_t total = 0; total < OUTPUT_READ_MAX_BYTES && !process->output_ended;) {
        ssize_t size = recv(process->keeper.socket_fd, block, sizeof(block), MSG_DONTWAIT);
        if (size <= 0) {
            process->output_ended = size == 0 || errno != EAGAIN;
            return;
        }

        for (char *nul = block; (nul = memchr(nul, '\0', (size_t)(block + size - nul)));)
            *nul = ' ';
        log_debug("engine on port %u: %.*s", process->port, (int)size, block);
        buffer_append(&process->output, block, (size_t)size);
        if (process->output.size > 2 * OUTPUT_KEPT_BYTES)
            buffer_consume(&process->output, process->output.size - OUTPUT_KEPT_BYTES);
        process->last_output_usec = now_usec(CLOCK_MONOTONIC);
        total += (size_t)size;
    }
}

void engine_process_update(struct engine_process *process) {
    if (!engine_process_is_alive(process))
        return;

    bool ended = subprocess_process(&process->keeper);
    read_output(process);
    if (ended)
        process->keeper.socket_fd = safe_close(process->keeper.socket_fd);
}

const char *engine_process_last_lines(const struct engine_process *process) {
    const char *text = buffer_string(&process->output), *end = text + process->output.size;
    const char *start = end;

    for (unsigned n_lines = 0; start > text && end - start < LAST_LINES_MAX_BYTES; start--)
        if (start[-1] == '\n' && start != end && ++n_lines == LAST_LINES_MAX)
            break;
    return start;
}

const char *command_container_name(const struct words *command) {
    const char *program = command->count > 2 ? basename(command->items[0]) : "";

    if (!streq(program, "podman") && !streq(program, "docker"))
        return NULL;
    if (streq(command->items[1], "start"))
        return command->items[command->count - 1];
    for (size_t i = 1; i < command->count; i++) {
        const char *rest = startswith(command->items[i], "--name");

        if (rest && (!*rest || *rest == '='))
            return *rest ? rest + 1 : command->items[i + 1];
    }
    return NULL;
}
