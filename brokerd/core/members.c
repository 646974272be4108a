/* A lease's list of members, and the scans that keep it true. */
#include "brokerd/core/internal.h"
#include "common/text.h"

/* A member counts as at work for this long after it has used the CPU. */
#define BUSY_USEC (10 * USEC_PER_SEC)
#define SECOND_LOOK_USEC USEC_PER_SEC

#define ROUTINE_SCAN_INTERVAL_USEC (20 * USEC_PER_MSEC)
/* A scan that takes this long may be stuck behind a process that hangs, so another is asked for. */
#define SCAN_RETRY_USEC (2 * USEC_PER_SEC)

static struct member *add_member(struct core *core, struct lease *lease, struct process_id id,
                                 const char *name) {
    struct member *member = lease_find_member(lease, id);
    if (member)
        return member;

    member = lease_insert_member(lease, id);
    if (!member)
        return NULL;
    TEXT_COPY(member->name, name);
    core_touch(core, lease);
    return member;
}

struct member *core_add_member(struct core *core, struct lease *lease, struct process_id id,
                               const char *name) {
    for (struct lease *next = lease; (next = companions_next(core, next));)
        if (!add_member(core, next, id, name))
            return NULL;
    return add_member(core, lease, id, name);
}

/* The member stays on the list until a later reading. A reading that is already under way may still
 * show it, and its bytes must not pass for an outsider's. */
void core_member_exited(struct core *core, struct lease *lease, struct member *member) {
    lease->last_exit_stamp = member->exited_stamp = core_stamp(core);
    if (lease->card && (member->worker || member->holds))
        lease->card->reading_wanted = true;
    core_touch(core, lease);
}

void core_member_seen(const struct core *core, struct member *member, uint64_t cpu_ticks,
                      usec_t age_usec) {
    bool is_new = member->busy_until_usec == 0;

    if (is_new ? cpu_ticks > 0 && age_usec < BUSY_USEC : cpu_ticks != member->cpu_ticks)
        member->busy_until_usec = core->now_usec + BUSY_USEC;
    else if (is_new) /* only a second look shows whether it is at work */
        member->busy_until_usec = core->now_usec + SECOND_LOOK_USEC;

    if (is_new || cpu_ticks != member->cpu_ticks || member->holds)
        member->active_usec = core->now_usec;
    member->cpu_ticks = cpu_ticks;
}

void members_want_routine_scan(const struct core *core, struct lease *lease) {
    if (core->now_usec - lease->scan_asked_usec >= ROUTINE_SCAN_INTERVAL_USEC)
        lease->scan_wanted = MAX(lease->scan_wanted, SCAN_ROUTINE);
}

bool core_members_are_known(struct core *core, struct lease *lease, uint64_t since_stamp) {
    if (lease->scanned_stamp > since_stamp)
        return true;

    if (lease->scan_begun_stamp <= since_stamp ||
        core_is_due(core, lease->scan_begun_usec, SCAN_RETRY_USEC))
        lease->scan_wanted = SCAN_COMPLETE;
    return false;
}

uint64_t core_begin_scan(struct core *core, struct lease *lease) {
    uint64_t stamp = core_stamp(core);

    if (lease->scan_wanted == SCAN_COMPLETE) {
        lease->scan_begun_stamp = stamp;
        lease->scan_begun_usec = core->now_usec;
        core_touch(core, NULL);
    }
    if (lease->scan_wanted == SCAN_ROUTINE) {
        lease->routine_scan_stamp = stamp;
        lease->scan_urgent = false;
    }
    lease->scan_wanted = SCAN_NONE;
    lease->scan_asked_usec = core->now_usec;
    return stamp;
}

void core_take_scan(struct core *core, struct lease *lease, uint64_t stamp) {
    lease->scanned_stamp = MAX(lease->scanned_stamp, stamp);
    lease->scanned_usec = core->now_usec;
    core_touch(core, lease);
}

const char *core_signal_objection(const struct lease *lease, const struct member *member,
                                  uid_t uid) {
    if (member->exited_stamp)
        return "it has exited";
    if (member->worker)
        return "it is the worker, which the broker stops itself";
    if (uid != 0 && member->uid != uid && member->uid != lease->request.uid)
        return "it is another user's";

    /* Whatever a person runs in an interactive shell is a member, an editor for one. */
    if (lease->request.owner_is_interactive && !member->has_held &&
        !process_id_equal(member->id, lease->job))
        return "it has not used the GPU";
    return NULL;
}
