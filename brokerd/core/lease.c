#include "brokerd/core/lease.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>

#include "common/array.h"
#include "common/text.h"

/* Leaves room for a dash and any number. */
#define ID_NAME_MAX (LEASE_ID_SIZE - 24)

void lease_init(struct lease *lease) {
    *lease = (struct lease){
        .request =
            {
                .priority = PRIORITY_INTERACTIVE,
                .vendor = -1,
                .stop_signal = SIGTERM,
                .patience_usec = USEC_INFINITY,
                .wait_usec = USEC_INFINITY,
                .max_time_usec = USEC_INFINITY,
                .ttl_usec = USEC_INFINITY,
                .park_ttl_usec = USEC_INFINITY,
            },
        .kill_usec = USEC_INFINITY,
        .exit_status = -1,
        .saved_baseline = {BASELINE_UNKNOWN, BASELINE_UNKNOWN},
    };
    list_init(&lease->queue_link);
    list_init(&lease->leader_link);
    list_init(&lease->user_link);
    list_init(&lease->granted_link);
    list_init(&lease->changed_link);
}

void lease_done(struct lease *lease) {
    list_remove(&lease->queue_link);
    list_remove(&lease->leader_link);
    list_remove(&lease->user_link);
    list_remove(&lease->granted_link);
    list_remove(&lease->changed_link);
    free(lease->request.name);
    free(lease->request.group);
    free(lease->request.command);
    free(lease->last_wait_reason);
    free(lease->members);
    free(lease->bystanders);
}

void lease_identify(struct lease *lease, uint64_t number) {
    const char *engine = lease->request.name;
    size_t size = 0;

    for (; engine[size] && size < ID_NAME_MAX; size++) {
        char c = engine[size];
        bool plain = isalnum((unsigned char)c) || (size > 0 && strchr("._:+@-", c));
        lease->id[size] = (char)(plain ? c : '_');
    }
    (void)snprintf(lease->id + size, sizeof(lease->id) - size, "-%" PRIu64, number);
    lease->number = number;
}

bool request_accepts(const struct request *request, const struct card *card) {
    if (!isempty(request->address))
        return streq(request->address, card->address);
    return request->vendor < 0 || request->vendor == (int)card->vendor;
}

/* The index of the member, or of the place where it belongs. */
static size_t find_place(const struct lease *lease, struct process_id id) {
    size_t low = 0, high = lease->n_members;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (process_id_compare(&lease->members[middle].id, &id) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct member *lease_find_member(const struct lease *lease, struct process_id id) {
    size_t i = find_place(lease, id);

    return i < lease->n_members && process_id_equal(lease->members[i].id, id) ? &lease->members[i]
                                                                              : NULL;
}

const struct member *lease_find_member_by_pid(const struct lease *lease, pid_t pid) {
    for (size_t i = find_place(lease, (struct process_id){pid});
         i < lease->n_members && lease->members[i].id.pid == pid; i++)
        if (!lease->members[i].exited_stamp)
            return &lease->members[i];
    return NULL;
}

struct member *lease_insert_member(struct lease *lease, struct process_id id) {
    size_t i = find_place(lease, id);

    if (ARRAY_GROW(lease->members, lease->n_members) < 0)
        return NULL;

    struct member *member = &lease->members[i];
    memmove(member + 1, member, (lease->n_members++ - i) * sizeof(*member));
    *member = (struct member){.id = id, .uid = lease->request.uid};
    return member;
}

struct member *lease_find_live_member(const struct lease *lease) {
    for (size_t i = 0; i < lease->n_members; i++)
        if (!lease->members[i].worker && !lease->members[i].exited_stamp)
            return &lease->members[i];
    return NULL;
}

bool lease_job_has_exited(const struct lease *lease) {
    const struct member *job = lease_find_member(lease, lease->job);

    return lease->request.supervised && (!job || job->exited_stamp);
}

bool lease_keeps_idle_context(const struct lease *lease, const struct member *member) {
    return lease->keeps_context && process_id_equal(member->id, lease->job) &&
           !member->unreadable &&
           member->bytes[POOL_VRAM] + member->bytes[POOL_GTT] <= IDLE_CONTEXT_MAX_BYTES;
}

const struct member *lease_find_holder(const struct lease *lease) {
    for (size_t i = 0; i < lease->n_members; i++) {
        const struct member *member = &lease->members[i];
        if (member->holds && !lease_keeps_idle_context(lease, member))
            return member;
        if (member->has_held && member->unreadable)
            return member;
        /* Whatever it holds now, a worker that is still loading is about to take more. */
        if (member->worker && !member->exited_stamp)
            return member;
    }
    return NULL;
}

uint64_t lease_held_bytes(const struct lease *lease, enum pool pool) {
    bool unnamed = pool == POOL_VRAM && lease->card && lease->card->info.vendor == VENDOR_NVIDIA &&
                   lease->used_bytes[pool] == 0 && !lease_is_sized(lease);

    return unnamed ? lease->excess_bytes[pool] : lease->used_bytes[pool];
}

static uint64_t sum_host_bytes(const struct lease *lease, bool lent) {
    uint64_t bytes = 0;

    for (const struct member *m = lease->members; m < lease->members + lease->n_members; m++)
        if (!m->exited_stamp && m->lent == lent && m->host_bytes != BYTES_UNKNOWN)
            bytes += m->host_bytes;
    return bytes;
}

uint64_t lease_host_bytes(const struct lease *lease) {
    return sum_host_bytes(lease, false);
}

uint64_t lease_lent_bytes(const struct lease *lease) {
    return lease->has_lent ? sum_host_bytes(lease, true) : 0;
}

uint64_t lease_residual(const struct lease *lease, enum pool pool) {
    if (lease->state == LEASE_WAITING || lease_is_running(lease))
        return 0;
    if (lease->placeholder)
        return BYTES_UNKNOWN;

    const struct member *job = lease_find_member(lease, lease->job);
    uint64_t kept_bytes = job && lease_keeps_idle_context(lease, job) ? job->bytes[pool] : 0;
    return saturating_sub(lease->used_bytes[pool], kept_bytes) + lease->excess_bytes[pool];
}

usec_t lease_held_usec(const struct lease *lease, usec_t now) {
    if (!lease->card)
        return 0;
    return saturating_sub(lease_is_running(lease) ? now : lease->ended_usec, lease->granted_usec);
}

void lease_set_parent(struct lease *borrower, struct lease *lender) {
    borrower->parent = lender;
    if (lender)
        lender->has_lent = true;
}
