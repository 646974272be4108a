/* How a lease enters and leaves the core's lists. */
#include <stdarg.h>

#include "brokerd/core/internal.h"

void queue_insert(struct core *core, struct lease *lease) {
    order_insert(core, lease);
    lease->queued_stamp = core_stamp(core);
    lease->obstacle = (struct obstacle){0};
    core_touch(core, lease);
}

void core_submit(struct core *core, struct lease *lease) {
    lease_identify(lease, ++core->last_number);
    (void)profiles_fill_budget(&core->profiles, &lease->request);
    lease->client = CLIENT_PRESENT;
    lease->queued_usec = core->now_usec;
    queue_insert(core, lease);
    CORE_REPORT(core, "lease.requested", lease, .bytes = lease->request.needs_bytes);
}

void core_change_priority(struct core *core, struct lease *lease, enum priority priority) {
    char detail[REASON_SIZE];

    (void)snprintf(detail, sizeof(detail), "its priority is now %s", priority_to_string(priority));
    lease->request.priority = priority;
    if (lease_is_queued(lease)) {
        order_insert(core, lease);
        core->whole_queue_usec = 0;
    }
    core_touch(core, lease);
    CORE_REPORT(core, "lease.changed", lease, .detail = detail);
}

void core_restore(struct core *core, struct lease *lease, bool resuming) {
    core->last_number = MAX(core->last_number, lease->number);
    if (lease->state == LEASE_WAITING || resuming)
        queue_insert(core, lease);
    if (lease->state == LEASE_WAITING)
        return;

    if (lease_is_ending(lease))
        lease->ended_stamp = core_stamp(core);
    list_insert_before(&core->granted, &lease->granted_link);
    core_touch(core, lease);
}

/* A waiter can no longer borrow from a lease that has ended, and asks its parent instead. */
void queue_pass_on_waiters(struct core *core, const struct lease *lease) {
    struct lease *heir = lease->parent;

    if (!lease->has_lent)
        return;

    while (heir && !lease_is_running(heir))
        heir = heir->parent;
    LIST_FOREACH(struct lease, waiter, &core->queue, queue_link)
        if (waiter->parent == lease) {
            lease_set_parent(waiter, heir);
            core_touch(core, waiter);
        }
}

/* A gateway's lease was admitted on budgets of its own, and keeps them. */
static void inherit_size(struct request *borrower, const struct request *lender) {
    if (borrower->from_gateway && request_has_size(borrower))
        return;

    borrower->needs_bytes = lender->needs_bytes;
    borrower->share = lender->share;
    if (lender->share)
        borrower->host_needs_bytes = lender->host_needs_bytes;
}

void queue_close(struct core *core, struct lease *lease, enum outcome outcome) {
    order_remove(core, lease);
    list_remove(&lease->granted_link);
    lease->state = LEASE_CLOSED;
    lease->outcome = outcome;
    lease->closed_usec = core->now_usec;
    core_touch(core, lease);

    /* A borrower that outlasts its parent takes the parent's place on the card. */
    LIST_FOREACH(struct lease, borrower, &core->granted, granted_link)
        if (borrower->parent == lease) {
            lease_set_parent(borrower, lease->parent);
            inherit_size(&borrower->request, &lease->request);
            core_touch(core, borrower);
        }
}

void queue_refuse(struct core *core, struct lease *lease, enum refusal refusal, const char *format,
                  ...) {
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(lease->reason, sizeof(lease->reason), format, arguments);
    va_end(arguments);

    lease->refusal = refusal;
    queue_close(core, lease, OUTCOME_REFUSED);
    CORE_REPORT(core, "lease.refused", lease, .detail = lease->reason);
}

void core_interrupt(struct core *core, struct lease *lease, const char *why) {
    if (lease_is_running(lease))
        lease->ended_usec = core->now_usec;
    queue_pass_on_waiters(core, lease);
    queue_close(core, lease, OUTCOME_INTERRUPTED);
    CORE_REPORT(core, "lease.interrupted", lease, .detail = why);
}

void queue_withdraw(struct core *core, struct lease *lease) {
    if (!lease_is_queued(lease))
        return;

    order_remove(core, lease);
    core_touch(core, lease);
}

void core_close_again(struct core *core, struct lease *lease) {
    if (lease_is_running(lease))
        lease->ended_usec = core->now_usec;
    queue_pass_on_waiters(core, lease);
    queue_close(core, lease, lease->card ? OUTCOME_FREED : OUTCOME_REFUSED);
}
