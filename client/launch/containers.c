#include "client/launch/containers.h"

#include <signal.h>

#include "client/lease/request.h"
#include "common/subprocess.h"
#include "common/text.h"

#define RUNTIME_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define LOOK_FIRST_USEC (200 * USEC_PER_MSEC)
#define LOOK_MAX_USEC (5 * USEC_PER_SEC) /* an image may take minutes to pull */
#define ID_MIN 12
#define ID_MAX 64

struct inspection {
    const char *runtime;
    char id[ID_MAX + 1];
    pid_t pid; /* 0 if it is not running */
};

static bool is_id(const char *text) {
    size_t size = strspn(text, "0123456789abcdef");
    return !text[size] && size >= ID_MIN && size <= ID_MAX;
}

static bool run_runtime(const char *const *argv, struct buffer *output) {
    _cleanup_subprocess_ struct subprocess runtime = SUBPROCESS_INIT;

    int status = subprocess_run(&runtime, argv, SUBPROCESS_CAPTURE, RUNTIME_TIMEOUT_USEC);
    buffer_append(output, runtime.output.data, runtime.output.size);
    log_debug("%s %s: status %d: %s", argv[0], argv[1], status, buffer_string(&runtime.errors));
    return status == 0;
}

static bool inspect(const char *name, struct inspection *ret) {
    static const char *const runtimes[] = {"podman", "docker"};

    for (size_t i = 0; i < ELEMENTSOF(runtimes); i++) {
        const char *argv[] = {
            runtimes[i], "container", "inspect", "--format", "{{.State.Pid}} {{.Id}}",
            "--",        name,        NULL};
        _cleanup_buffer_ struct buffer output = {0};
        char *id;

        if (!run_runtime(argv, &output) || output.size == 0)
            continue;
        ret->runtime = runtimes[i];
        ret->pid = (pid_t)strtol(output.data, &id, 10);
        TEXT_COPY(ret->id, text_strip(id));
        if (is_id(ret->id))
            return true;
    }
    return false;
}

int containers_init(struct containers *containers, const struct option_strings *names) {
    containers->items = calloc(names->n_items + 1, sizeof(*containers->items));
    if (!containers->items)
        return log_oom();

    containers->n_items = names->n_items;
    for (size_t i = 0; i < names->n_items; i++)
        containers->items[i].name = names->items[i];
    return 0;
}

void containers_done(struct containers *containers) {
    free(containers->items);
    *containers = (struct containers){0};
}

/* The ids go into the request, which a restarted broker is sent again. Returns whether any is new.
 */
static bool look(struct containers *containers, cJSON *request) {
    bool found = false, missing = false;

    for (size_t i = 0; i < containers->n_items; i++) {
        struct container *container = &containers->items[i];
        struct inspection inspection;

        if (container->attached)
            continue;
        if (is_id(container->name))
            TEXT_COPY(inspection.id, container->name);
        else if (!inspect(container->name, &inspection)) {
            missing = true;
            continue;
        }
        json_set_string(json_get(request, "containers") ?: json_set_array(request, "containers"),
                        NULL, inspection.id);
        container->attached = found = true;
    }

    containers->due_usec =
        missing ? now_usec(CLOCK_MONOTONIC) + containers->interval_usec : USEC_INFINITY;
    return found;
}

void containers_reset(struct containers *containers, struct client_lease *lease) {
    for (size_t i = 0; i < containers->n_items; i++)
        containers->items[i].attached = false;
    containers->interval_usec = LOOK_FIRST_USEC;
    request_replace(lease->request, "containers", NULL);
    (void)look(containers, lease->request);
}

void containers_attach(struct containers *containers, struct client_lease *lease) {
    if (now_usec(CLOCK_MONOTONIC) < containers->due_usec)
        return;

    if (look(containers, lease->request))
        (void)client_lease_tell(lease, MESSAGE_ATTACH, "containers",
                                cJSON_Duplicate(json_get(lease->request, "containers"), true));
    if (containers->interval_usec == LOOK_MAX_USEC)
        return;

    containers->interval_usec = MIN(containers->interval_usec * 3 / 2, LOOK_MAX_USEC);
    for (size_t i = 0; containers->interval_usec == LOOK_MAX_USEC && i < containers->n_items; i++)
        if (!containers->items[i].attached)
            log_warning("neither podman nor docker knows a container \"%s\" yet; still looking",
                        containers->items[i].name);
}

void containers_signal(const struct containers *containers, int signal_number) {
    char number[16];

    (void)snprintf(number, sizeof(number), "%d", signal_number);
    for (size_t i = 0; i < containers->n_items; i++) {
        _cleanup_buffer_ struct buffer output = {0};
        struct inspection found;

        if (!inspect(containers->items[i].name, &found) || found.pid <= 0 ||
            kill(found.pid, 0) == 0)
            continue;
        const char *argv[] = {found.runtime, "kill", "--signal", number, found.id, NULL};
        if (!run_runtime(argv, &output))
            log_warning("%s cannot signal the container %s", found.runtime,
                        containers->items[i].name);
    }
}
