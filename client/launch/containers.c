#include "client/launch/containers.h"

#include <sys/stat.h>

#include "client/lease/request.h"
#include "common/text.h"

#define RUNTIME_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define LOOK_FIRST_USEC (200 * USEC_PER_MSEC)
#define LOOK_MAX_USEC (5 * USEC_PER_SEC) /* an image may take minutes to pull */
#define ID_MIN 12
#define ID_MAX 64

static const char *const runtimes[] = {"podman", "docker"};

struct inspection {
    char id[ID_MAX + 1];
    pid_t pid; /* 0 if the container is not running */
};

static bool is_id(const char *text) {
    size_t size = strspn(text, "0123456789abcdef");
    return !text[size] && size >= ID_MIN && size <= ID_MAX;
}

int containers_init(struct containers *containers, struct client_lease *lease,
                    const struct option_strings *names, container_event_handler *on_event,
                    void *userdata) {
    containers->lease = lease;
    containers->on_event = on_event;
    containers->userdata = userdata;
    containers->items = calloc(names->n_items + 1, sizeof(*containers->items));
    if (!containers->items)
        return -ENOMEM;

    containers->n_items = names->n_items;
    for (size_t i = 0; i < names->n_items; i++)
        containers->items[i].name = names->items[i];
    return 0;
}

void containers_done(struct containers *containers) {
    subprocess_done(&containers->runtime);
    free(containers->items);
    *containers = CONTAINERS_INIT;
}

static void emit(const struct containers *containers, enum container_event_type type,
                 const char *name) {
    const struct container_event event = {type, name, runtimes[containers->runtime_index],
                                          &containers->runtime};

    containers->on_event(&event, containers->userdata);
}

/* The id goes into the request, so that a restarted broker gets it too. */
static void add_id(struct containers *containers, const char *id) {
    struct client_lease *lease = containers->lease;
    cJSON *ids =
        json_get(lease->request, "containers") ?: json_set_array(lease->request, "containers");

    json_set_string(ids, NULL, id);
    containers->items[containers->at].found = true;
    if (lease->state == CLIENT_LEASE_HELD)
        (void)client_lease_tell(lease, MESSAGE_ATTACH, "containers", cJSON_Duplicate(ids, true));
}

static void schedule_next_look(struct containers *containers) {
    usec_t interval_usec = containers->interval_usec;
    usec_t next_usec = MIN(MAX(interval_usec * 3 / 2, LOOK_FIRST_USEC), LOOK_MAX_USEC);

    containers->interval_usec = next_usec;
    containers->look_usec = USEC_INFINITY;
    for (size_t i = 0; i < containers->n_items; i++) {
        if (containers->items[i].found)
            continue;
        containers->look_usec = now_usec(CLOCK_MONOTONIC) + MAX(interval_usec, LOOK_FIRST_USEC);
        if (next_usec == LOOK_MAX_USEC && interval_usec < LOOK_MAX_USEC)
            emit(containers, CONTAINER_EVENT_STILL_MISSING, containers->items[i].name);
    }
}

/* A runtime that cannot be started counts as one that has failed, so its result is read alike. */
static void run_runtime(struct containers *containers, const char *const *argv) {
    (void)subprocess_start(&containers->runtime, argv, SUBPROCESS_CAPTURE, RUNTIME_TIMEOUT_USEC);
}

static void start_inspect(struct containers *containers, size_t runtime_index) {
    containers->runtime_index = runtime_index;
    containers->killing = false;
    run_runtime(containers, (const char *[]){runtimes[runtime_index], "container", "inspect",
                                             "--format", "{{.State.Pid}} {{.Id}}", "--",
                                             containers->items[containers->at].name, NULL});
}

static void start_kill(struct containers *containers, const char *id) {
    char number[16];

    (void)snprintf(number, sizeof(number), "%d", containers->signal_number);
    containers->killing = true;
    run_runtime(containers, (const char *[]){runtimes[containers->runtime_index], "kill",
                                             "--signal", number, id, NULL});
}

/* Goes on with the first container from `index` that needs a runtime, or ends the task. */
static void visit_from(struct containers *containers, size_t index) {
    bool looking = containers->task == CONTAINERS_LOOKING;

    for (containers->at = index; containers->at < containers->n_items; containers->at++) {
        const struct container *container = &containers->items[containers->at];

        if (looking && !container->found && is_id(container->name))
            add_id(containers, container->name);
        if (!looking || !container->found) {
            start_inspect(containers, 0);
            return;
        }
    }

    containers->task = CONTAINERS_RESTING;
    if (looking)
        schedule_next_look(containers);
}

static bool read_inspection(const struct subprocess *runtime, struct inspection *ret) {
    char *id;

    if (runtime->status != 0 || runtime->output.size == 0)
        return false;
    ret->pid = (pid_t)strtol(runtime->output.data, &id, 10);
    TEXT_COPY(ret->id, text_strip(id));
    return is_id(ret->id);
}

/* kill(pid, 0) cannot tell: it also succeeds on another user's process in a rootless container,
 * which the broker does not signal. */
static bool is_own_process(pid_t pid) {
    struct stat st;
    char path[32];

    (void)snprintf(path, sizeof(path), "/proc/%d", pid);
    return stat(path, &st) == 0 && st.st_uid == geteuid();
}

static void on_runtime_ended(struct containers *containers) {
    const char *name = containers->items[containers->at].name;
    struct inspection found;

    emit(containers, CONTAINER_EVENT_RUNTIME_ENDED, name);
    if (containers->killing) {
        if (containers->runtime.status != 0)
            emit(containers, CONTAINER_EVENT_SIGNAL_FAILED, name);
    } else if (!read_inspection(&containers->runtime, &found)) {
        if (containers->runtime_index + 1 < ELEMENTSOF(runtimes)) {
            start_inspect(containers, containers->runtime_index + 1);
            return;
        }
    } else if (containers->task == CONTAINERS_LOOKING) {
        add_id(containers, found.id);
    } else if (found.pid > 0 && !is_own_process(found.pid)) {
        start_kill(containers, found.id);
        return;
    }
    visit_from(containers, containers->at + 1);
}

static void continue_task(struct containers *containers) {
    while (containers_are_busy(containers) && subprocess_process(&containers->runtime))
        on_runtime_ended(containers);
}

/* It replaces any task that is under way. */
static void start_task(struct containers *containers, enum containers_task task) {
    subprocess_done(&containers->runtime);
    containers->task = task;
    visit_from(containers, 0);
    continue_task(containers);
}

void containers_find(struct containers *containers) {
    for (size_t i = 0; i < containers->n_items; i++)
        containers->items[i].found = false;
    containers->interval_usec = 0;
    request_replace(containers->lease->request, "containers", NULL);
    start_task(containers, CONTAINERS_LOOKING);
}

void containers_signal(struct containers *containers, int signal_number) {
    containers->signal_number = signal_number;
    start_task(containers, CONTAINERS_SIGNALLING);
}

int containers_fd(const struct containers *containers) {
    return containers->runtime.pidfd;
}

usec_t containers_deadline(const struct containers *containers) {
    if (containers_are_busy(containers))
        return containers->runtime.deadline_usec;
    return containers->lease->state == CLIENT_LEASE_HELD ? containers->look_usec : USEC_INFINITY;
}

void containers_process(struct containers *containers) {
    if (containers_are_busy(containers))
        continue_task(containers);
    else if (now_usec(CLOCK_MONOTONIC) >= containers_deadline(containers))
        start_task(containers, CONTAINERS_LOOKING);
}
