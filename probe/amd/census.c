#include "probe/amd/census.h"

#include <signal.h>
#include <sys/stat.h>

#include "common/array.h"
#include "common/text.h"
#include "probe/amd/kfd.h"
#include "probe/sysroot.h"
#include "probe/vendor.h"

/* Each costs every reading a system call, and a longer list would help nobody. */
#define SUSPECTS_MAX 256
#define PID_KTHREADD 2
/* Keeps the ids made up for KFD's figures apart from DRM's. */
#define KFD_CLIENT_BIT (UINT64_C(1) << 63)

void census_done(struct census *census) {
    for (size_t i = 0; i < census->n_entries; i++)
        descriptors_done(&census->entries[i].descriptors);
    free(census->entries);
    free(census->orphaned_contexts);
    free(census->suspects);
}

static int read_live_stat(pid_t pid, struct process_stat *ret) {
    int r = process_stat_read(pid, ret);
    return r >= 0 && ret->exited ? -ESRCH : r;
}

static struct census_entry *find_entry(const struct census *census, pid_t pid) {
    for (size_t i = 0; i < census->n_entries; i++)
        if (census->entries[i].stat.id.pid == pid)
            return &census->entries[i];
    return NULL;
}

/* Sets `ret` to NULL if the process is dead. */
static int enroll(struct census *census, pid_t pid, struct census_entry **ret) {
    struct census_entry entry = {0};

    *ret = find_entry(census, pid);
    if (*ret || read_live_stat(pid, &entry.stat) < 0)
        return 0;
    if (ARRAY_APPEND(census->entries, census->n_entries, entry) < 0)
        return -ENOMEM;
    *ret = &census->entries[census->n_entries - 1];
    return 0;
}

static void remove_entry(struct census *census, size_t index) {
    descriptors_done(&census->entries[index].descriptors);
    ARRAY_REMOVE(census->entries, census->n_entries, index);
}

/* Nothing that was known of a process may pass to the next owner of its PID. */
static int drop_dead(struct census *census) {
    for (size_t i = census->n_entries; i-- > 0;) {
        struct census_entry *entry = &census->entries[i];
        struct process_stat stat;

        int r = read_live_stat(entry->stat.id.pid, &stat);
        if (r >= 0 && process_id_equal(stat.id, entry->stat.id))
            entry->stat = stat;
        else if (r >= 0 || r == -ESRCH) {
            if (entry->has_context &&
                ARRAY_APPEND(census->orphaned_contexts, census->n_orphaned_contexts,
                             entry->stat.id.pid) < 0)
                return -ENOMEM;
            remove_entry(census, i);
        }
    }
    return 0;
}

static bool context_is_orphaned(const struct census *census, pid_t pid) {
    const struct census_entry *entry = find_entry(census, pid);

    /* With a client of its own, the new owner has most likely opened KFD as well. */
    for (size_t i = 0; i < census->n_orphaned_contexts; i++)
        if (census->orphaned_contexts[i] == pid)
            return !entry || entry->descriptors.n_items == 0;
    return false;
}

static int update_contexts(struct census *census) {
    _cleanup_free_ struct kfd_process *contexts = NULL;
    _cleanup_free_ pid_t *orphaned = NULL;
    size_t n_contexts = 0, n_orphaned = 0;

    int r = kfd_list_processes(census->probe, census->card->kfd_gpu_id, &contexts, &n_contexts);
    for (size_t i = 0; i < census->n_entries; i++)
        census->entries[i].has_context = false;

    for (size_t i = 0; r >= 0 && i < n_contexts; i++) {
        struct census_entry *entry = NULL;

        if (!context_is_orphaned(census, contexts[i].pid))
            r = enroll(census, contexts[i].pid, &entry);
        if (entry) {
            entry->has_context = true;
            entry->kfd_bytes = contexts[i].bytes;
        } else if (r >= 0)
            r = ARRAY_APPEND(orphaned, n_orphaned, contexts[i].pid);
    }

    free(census->orphaned_contexts);
    census->orphaned_contexts = TAKE_PTR(orphaned);
    census->n_orphaned_contexts = n_orphaned;
    return r;
}

static int observe(const struct census *census, struct census_entry *entry) {
    bool whole = entry->wanted || entry->unobserved || entry->descriptors.n_items == 0;

    int r = (whole ? descriptors_scan : descriptors_refresh)(
        &entry->descriptors, census->probe, census->card->address, entry->stat.id.pid);
    entry->wanted = false;
    /* KFD vouches for the process, so if /proc lacks it, /proc is hiding it. */
    entry->unobserved = r == -EACCES || (r == -ESRCH && entry->has_context);
    return r == -ENOMEM ? r : 0;
}

static void drop_suspect(struct census *census, pid_t pid) {
    for (size_t i = census->n_suspects; i-- > 0;)
        if (census->suspects[i].id.pid == pid)
            ARRAY_REMOVE(census->suspects, census->n_suspects, i);
}

static void drop_dead_suspects(struct census *census) {
    for (size_t i = census->n_suspects; i-- > 0;)
        if (kill(census->suspects[i].id.pid, 0) < 0 && errno == ESRCH)
            ARRAY_REMOVE(census->suspects, census->n_suspects, i);
}

static int enroll_requested(struct census *census, const struct read_request *request) {
    for (size_t i = 0; i < request->n_processes; i++) {
        struct census_entry *entry;

        int r = enroll(census, request->processes[i].pid, &entry);
        if (r < 0)
            return r;
        if (entry)
            entry->wanted = true;
    }
    return 0;
}

int census_update(struct census *census, const struct read_request *request) {
    drop_dead_suspects(census);

    int r = drop_dead(census);
    if (r >= 0)
        r = update_contexts(census);
    if (r >= 0)
        r = enroll_requested(census, request);

    for (size_t i = census->n_entries; r >= 0 && i-- > 0;) {
        struct census_entry *entry = &census->entries[i];

        r = observe(census, entry);
        if (entry->descriptors.n_items > 0 || entry->has_context)
            drop_suspect(census, entry->stat.id.pid);
        else
            remove_entry(census, i);
    }
    return r;
}

/* To an ordinary user, every kernel thread and system daemon is unreadable. Listing them would bury
 * the few that matter, such as a compositor with capabilities or another user's job. */
static bool is_worth_suspecting(const struct census *census, const struct process_stat *stat) {
    struct stat status;

    return stat->parent > PID_KTHREADD ||
           (lstat(SYSROOT_PATH(census->probe, "/proc/%d", stat->id.pid), &status) == 0 &&
            status.st_uid != 0);
}

int census_examine(struct census *census, pid_t pid) {
    _cleanup_(descriptors_done) struct descriptors found = {0};
    struct census_entry *entry = find_entry(census, pid);
    struct process_stat stat;

    if (entry) {
        entry->wanted = true;
        return 0;
    }

    /* The next update looks again, once the process's identity is pinned down. */
    drop_suspect(census, pid);
    int r = descriptors_scan(&found, census->probe, census->card->address, pid);
    if (found.n_items > 0)
        return enroll(census, pid, &entry);
    if (r == -EACCES && census->n_suspects < SUSPECTS_MAX && read_live_stat(pid, &stat) >= 0 &&
        is_worth_suspecting(census, &stat))
        return ARRAY_APPEND(census->suspects, census->n_suspects,
                            (struct suspect){stat.id, compositor_sign_of(census->probe, &stat)});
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
static int report_descriptor(const struct census *census, struct reading *reading, size_t holder,
                             const struct fdinfo *info, enum client_source source) {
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

    if (is_likelier_user(&census->entries[holder].stat,
                         &census->entries[client->holders[0]].stat)) {
        client->holders[client->n_holders - 1] = client->holders[0];
        client->holders[0] = holder;
    }
    return 0;
}

static int report_entry(const struct census *census, struct reading *reading, size_t index) {
    const struct census_entry *entry = &census->entries[index];

    int r = reading_add_process(reading, &entry->stat);
    if (r < 0)
        return r;
    reading->processes[index].has_context = entry->has_context;
    reading->processes[index].unobserved = entry->unobserved;

    for (size_t i = 0; r >= 0 && i < entry->descriptors.n_items; i++)
        r = report_descriptor(census, reading, index, &entry->descriptors.items[i].info,
                              entry->unobserved ? CLIENT_REMEMBERED : CLIENT_OBSERVED);

    /* KFD's figure overlaps fdinfo's, so it can stand in for it and never add to it. */
    if (entry->unobserved && entry->descriptors.n_items == 0 && reading->hip_pool >= 0 &&
        entry->kfd_bytes <= FDINFO_BYTES_MAX) {
        struct fdinfo info = {.client_id = KFD_CLIENT_BIT | (uint64_t)entry->stat.id.pid};

        info.memory.resident_bytes[reading->hip_pool] = entry->kfd_bytes;
        r = report_descriptor(census, reading, index, &info, CLIENT_FROM_KFD);
    }
    return r;
}

/* The least sign that makes an unreadable process the likely compositor. */
static enum compositor_sign sign_needed(const struct census *census) {
    enum compositor_sign sign = COMPOSITOR_CAPABILITIES;

    for (size_t i = 0; i < census->n_entries; i++) {
        const struct census_entry *entry = &census->entries[i];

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

static pid_t find_hidden_compositor(const struct census *census) {
    enum compositor_sign best = sign_needed(census);
    pid_t pid = 0;

    for (size_t i = 0; i < census->n_entries; i++) {
        const struct census_entry *entry = &census->entries[i];

        for (size_t j = 0; j < entry->descriptors.n_items && entry->unobserved; j++)
            if (entry->descriptors.items[j].primary || compositor_is_named(entry->stat.name))
                return entry->stat.id.pid;
    }
    for (size_t i = 0; i < census->n_suspects; i++)
        if (census->suspects[i].sign >= best) {
            best = census->suspects[i].sign;
            pid = census->suspects[i].id.pid;
        }
    return pid;
}

int census_report(const struct census *census, struct reading *reading) {
    int r = 0;

    for (size_t i = 0; r >= 0 && i < census->n_entries; i++)
        r = report_entry(census, reading, i);
    for (size_t i = 0; r >= 0 && i < census->n_suspects; i++)
        r = ARRAY_APPEND(reading->suspects, reading->n_suspects, census->suspects[i].id);
    if (reading->has_screen)
        reading->hidden_compositor = find_hidden_compositor(census);
    return r;
}
