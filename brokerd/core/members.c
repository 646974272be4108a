/* A lease's list of members, and the scans that keep it true. */
#include "brokerd/core/internal.h"
#include "common/text.h"

#define ROUTINE_SCAN_INTERVAL_USEC (20 * USEC_PER_MSEC)
/* A scan that takes this long may be stuck behind a process that hangs, so another is asked for. */
#define SCAN_RETRY_USEC (2 * USEC_PER_SEC)

struct member *core_add_member(struct core *core, struct lease *lease, struct process_id id,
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

/* The member stays on the list until a later reading. A reading that is already under way may still
 * show it, and its bytes must not pass for an outsider's. */
void core_member_exited(struct core *core, struct lease *lease, struct member *member) {
    lease->last_exit_stamp = member->exited_stamp = core_stamp(core);
    if (lease->card && (member->worker || member->holds))
        lease->card->reading_wanted = true;
    core_touch(core, lease);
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
    lease->scan_wanted = SCAN_NONE;
    lease->scan_asked_usec = core->now_usec;
    return stamp;
}

void core_take_scan(struct core *core, struct lease *lease, uint64_t stamp) {
    lease->scanned_stamp = MAX(lease->scanned_stamp, stamp);
    core_touch(core, lease);
}
