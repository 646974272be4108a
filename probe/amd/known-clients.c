#include "probe/amd/known-clients.h"

#include <signal.h>
#include <sys/stat.h>

#include "common/array.h"
#include "common/text.h"
#include "probe/amd/kfd.h"
#include "probe/sys/process.h"
#include "probe/sys/sysroot.h"

/* Each suspect costs every reading a system call, so their number is limited. */
#define SUSPECTS_MAX 256
#define PID_KTHREADD 2
/* Keeps the ids made up for KFD's figures apart from DRM's. */
#define KFD_CLIENT_BIT (UINT64_C(1) << 63)

void known_clients_done(struct known_clients *known) {
    for (size_t i = 0; i < known->n_entries; i++)
        descriptors_done(&known->entries[i].descriptors);
    free(known->entries);
    free(known->orphaned_contexts);
    free(known->suspects);
}

static int read_live_stat(pid_t pid, struct process_stat *ret) {
    int r = process_stat_read(pid, ret);
    return r >= 0 && ret->exited ? -ESRCH : r;
}

static struct known_process *find_entry(const struct known_clients *known, pid_t pid) {
    for (size_t i = 0; i < known->n_entries; i++)
        if (known->entries[i].stat.id.pid == pid)
            return &known->entries[i];
    return NULL;
}

/* Sets `ret` to NULL if the process is dead. */
static int enroll(struct known_clients *known, pid_t pid, struct known_process **ret) {
    struct known_process entry = {0};

    *ret = find_entry(known, pid);
    if (*ret || read_live_stat(pid, &entry.stat) < 0)
        return 0;
    if (ARRAY_APPEND(known->entries, known->n_entries, entry) < 0)
        return -ENOMEM;
    *ret = &known->entries[known->n_entries - 1];
    return 0;
}

static void remove_entry(struct known_clients *known, size_t index) {
    descriptors_done(&known->entries[index].descriptors);
    ARRAY_REMOVE(known->entries, known->n_entries, index);
}

/* Forgets processes that have exited, so that a new process with the same PID inherits nothing. */
static int drop_dead(struct known_clients *known) {
    for (size_t i = known->n_entries; i-- > 0;) {
        struct known_process *entry = &known->entries[i];
        struct process_stat stat;

        int r = read_live_stat(entry->stat.id.pid, &stat);
        if (r >= 0 && process_id_equal(stat.id, entry->stat.id))
            entry->stat = stat;
        else if (r >= 0 || r == -ESRCH) {
            if (entry->has_context &&
                ARRAY_APPEND(known->orphaned_contexts, known->n_orphaned_contexts,
                             entry->stat.id.pid) < 0)
                return -ENOMEM;
            remove_entry(known, i);
        }
    }
    return 0;
}

static bool context_is_orphaned(const struct known_clients *known, pid_t pid) {
    const struct known_process *entry = find_entry(known, pid);

    /* If the PID's new process has a client of its own, it has most likely opened KFD as well. */
    for (size_t i = 0; i < known->n_orphaned_contexts; i++)
        if (known->orphaned_contexts[i] == pid)
            return !entry || entry->descriptors.n_items == 0;
    return false;
}

static int update_contexts(struct known_clients *known) {
    _cleanup_free_ struct kfd_process *contexts = NULL;
    _cleanup_free_ pid_t *orphaned = NULL;
    size_t n_contexts = 0, n_orphaned = 0;

    int r = kfd_list_processes(known->sysroot, known->card->kfd_gpu_id, &contexts, &n_contexts);
    for (size_t i = 0; i < known->n_entries; i++)
        known->entries[i].has_context = false;

    for (size_t i = 0; r >= 0 && i < n_contexts; i++) {
        struct known_process *entry = NULL;

        if (!context_is_orphaned(known, contexts[i].pid))
            r = enroll(known, contexts[i].pid, &entry);
        if (entry) {
            entry->has_context = true;
            entry->kfd_bytes = contexts[i].bytes;
        } else if (r >= 0)
            r = ARRAY_APPEND(orphaned, n_orphaned, contexts[i].pid);
    }

    free(known->orphaned_contexts);
    known->orphaned_contexts = TAKE_PTR(orphaned);
    known->n_orphaned_contexts = n_orphaned;
    return r;
}

static int observe(const struct known_clients *known, struct known_process *entry) {
    bool whole = entry->wanted || entry->unobserved || entry->descriptors.n_items == 0;

    int r = (whole ? descriptors_scan : descriptors_refresh)(
        &entry->descriptors, known->sysroot, known->card->address, entry->stat.id.pid);
    entry->wanted = false;
    /* KFD lists the process, so it exists. If /proc does not show it, it is hidden from us. */
    entry->unobserved = r == -EACCES || (r == -ESRCH && entry->has_context);
    return r == -ENOMEM ? r : 0;
}

static void drop_suspect(struct known_clients *known, pid_t pid) {
    for (size_t i = known->n_suspects; i-- > 0;)
        if (known->suspects[i].id.pid == pid)
            ARRAY_REMOVE(known->suspects, known->n_suspects, i);
}

static void drop_dead_suspects(struct known_clients *known) {
    for (size_t i = known->n_suspects; i-- > 0;)
        if (kill(known->suspects[i].id.pid, 0) < 0 && errno == ESRCH)
            ARRAY_REMOVE(known->suspects, known->n_suspects, i);
}

static int enroll_requested(struct known_clients *known, const struct read_request *request) {
    for (size_t i = 0; i < request->n_processes; i++) {
        struct known_process *entry;

        int r = enroll(known, request->processes[i].pid, &entry);
        if (r < 0)
            return r;
        if (entry)
            entry->wanted = true;
    }
    return 0;
}

int known_clients_update(struct known_clients *known, const struct read_request *request) {
    drop_dead_suspects(known);

    int r = drop_dead(known);
    if (r >= 0)
        r = update_contexts(known);
    if (r >= 0)
        r = enroll_requested(known, request);

    for (size_t i = known->n_entries; r >= 0 && i-- > 0;) {
        struct known_process *entry = &known->entries[i];

        r = observe(known, entry);
        if (entry->descriptors.n_items > 0 || entry->has_context)
            drop_suspect(known, entry->stat.id.pid);
        else
            remove_entry(known, i);
    }
    return r;
}

/* To an ordinary user, every kernel thread and system daemon is unreadable. Listing them would bury
 * the few that matter, such as a compositor with capabilities or another user's job. */
static bool is_worth_suspecting(const struct known_clients *known,
                                const struct process_stat *stat) {
    struct stat status;

    return stat->parent > PID_KTHREADD ||
           (lstat(SYSROOT_PATH(known->sysroot, "/proc/%d", stat->id.pid), &status) == 0 &&
            status.st_uid != 0);
}

int known_clients_examine(struct known_clients *known, pid_t pid) {
    _cleanup_(descriptors_done) struct descriptors found = {0};
    struct known_process *entry = find_entry(known, pid);
    struct process_stat stat;

    if (entry) {
        entry->wanted = true;
        return 0;
    }

    /* What this scan finds is not kept. The next update scans again, once the process's start time
     * is recorded. */
    drop_suspect(known, pid);
    int r = descriptors_scan(&found, known->sysroot, known->card->address, pid);
    if (found.n_items > 0)
        return enroll(known, pid, &entry);
    if (r == -EACCES && known->n_suspects < SUSPECTS_MAX && read_live_stat(pid, &stat) >= 0 &&
        is_worth_suspecting(known, &stat))
        return ARRAY_APPEND(known->suspects, known->n_suspects,
                            (struct suspect){stat.id, compositor_sign_of(known->sysroot, &stat)});
    return r == -ENOMEM ? r : 0;
}

/* logind opens the card for a compositor and leaves a copy with systemd, and a fork that has not
 * exec'd merely inherited its copy. Among the rest, descriptors mostly pass from old to young. */
static int user_rank(const struct process_stat *stat) {
    if (stat->id.pid == 1 || startswith(stat->name, "systemd") || streq(stat->name, "seatd") ||
        startswith(stat->name, "elogind"))
        return 0;
    return stat->forked_without_exec ? 1 : 2;
}

static bool is_likelier_user(const struct process_stat *a, const struct process_stat *b) {
    if (user_rank(a) != user_rank(b))
        return user_rank(a) > user_rank(b);
    return a->id.start_ticks != b->id.start_ticks ? a->id.start_ticks > b->id.start_ticks
                                                  : a->id.pid > b->id.pid;
}

static struct gpu_client *find_or_add_client(struct reading *reading, uint64_t id) {
    for (size_t i = 0; i < reading->n_clients; i++)
        if (reading->clients[i].id == id)
            return &reading->clients[i];

    if (ARRAY_APPEND(reading->clients, reading->n_clients, (struct gpu_client){.id = id}) < 0)
        return NULL;
    return &reading->clients[reading->n_clients - 1];
}

/* Entries and the reading's processes have the same indices. */
static int report_descriptor(const struct known_clients *known, struct reading *reading,
                             size_t holder, const struct fdinfo *info, enum client_source source) {
    struct gpu_client *client = find_or_add_client(reading, info->client_id);
    if (!client)
        return -ENOMEM;

    if (client->n_holders == 0 || source < client->source) {
        client->source = source;
        client->memory = info->memory;
    }
    for (size_t i = 0; i < client->n_holders; i++)
        if (client->holders[i] == holder)
            return 0;
    if (ARRAY_APPEND(client->holders, client->n_holders, holder) < 0)
        return -ENOMEM;

    if (is_likelier_user(&known->entries[holder].stat, &known->entries[client->holders[0]].stat)) {
        client->holders[client->n_holders - 1] = client->holders[0];
        client->holders[0] = holder;
    }
    return 0;
}

static int report_entry(const struct known_clients *known, struct reading *reading, size_t index) {
    const struct known_process *entry = &known->entries[index];

    int r = reading_add_process(reading, &entry->stat);
    if (r < 0)
        return r;
    reading->processes[index].has_context = entry->has_context;
    reading->processes[index].unobserved = entry->unobserved;

    for (size_t i = 0; r >= 0 && i < entry->descriptors.n_items; i++)
        r = report_descriptor(known, reading, index, &entry->descriptors.items[i].info,
                              entry->unobserved ? CLIENT_REMEMBERED : CLIENT_OBSERVED);

    /* KFD counts the same buffers as fdinfo, so its figure is used only where fdinfo gives none. */
    if (entry->unobserved && entry->descriptors.n_items == 0 && reading->hip_pool >= 0 &&
        entry->kfd_bytes <= FDINFO_BYTES_MAX) {
        struct fdinfo info = {.client_id = KFD_CLIENT_BIT | (uint64_t)entry->stat.id.pid};

        info.memory.resident_bytes[reading->hip_pool] = entry->kfd_bytes;
        r = report_descriptor(known, reading, index, &info, CLIENT_FROM_KFD);
    }
    return r;
}

/* The least sign that makes an unreadable process the likely compositor. */
static enum compositor_sign sign_needed(const struct known_clients *known) {
    enum compositor_sign sign = COMPOSITOR_CAPABILITIES;

    for (size_t i = 0; i < known->n_entries; i++) {
        const struct known_process *entry = &known->entries[i];

        for (size_t j = 0; j < entry->descriptors.n_items && !entry->unobserved; j++) {
            const struct descriptor *descriptor = &entry->descriptors.items[j];

            if (descriptor->primary || compositor_is_named(entry->stat.name))
                return COMPOSITOR_NAMED; /* this one draws the screen, and can be read */
            if (client_memory_may_share(&descriptor->info.memory) > 0)
                sign = COMPOSITOR_OWN_USER; /* something must be showing its windows */
        }
    }
    return sign;
}

static pid_t find_hidden_compositor(const struct known_clients *known) {
    enum compositor_sign best = sign_needed(known);
    pid_t pid = 0;

    for (size_t i = 0; i < known->n_entries; i++) {
        const struct known_process *entry = &known->entries[i];

        for (size_t j = 0; j < entry->descriptors.n_items && entry->unobserved; j++)
            if (entry->descriptors.items[j].primary || compositor_is_named(entry->stat.name))
                return entry->stat.id.pid;
    }
    for (size_t i = 0; i < known->n_suspects; i++)
        if (known->suspects[i].sign >= best) {
            best = known->suspects[i].sign;
            pid = known->suspects[i].id.pid;
        }
    return pid;
}

int known_clients_report(const struct known_clients *known, struct reading *reading) {
    int r = 0;

    for (size_t i = 0; r >= 0 && i < known->n_entries; i++)
        r = report_entry(known, reading, i);
    for (size_t i = 0; r >= 0 && i < known->n_suspects; i++)
        r = ARRAY_APPEND(reading->suspects, reading->n_suspects, known->suspects[i].id);
    if (reading->has_screen)
        reading->hidden_compositor = find_hidden_compositor(known);
    return r;
}
