#include <stdarg.h>

#include "brokerd/core/internal.h"
#include "common/array.h"
#include "common/text.h"

void core_init(struct core *core, const struct config *config, const struct core_hooks *hooks,
               void *userdata) {
    *core = (struct core){
        .config = config,
        .hooks = hooks,
        .userdata = userdata,
        .host = {.total_bytes = BYTES_UNKNOWN, .headroom_bytes = BYTES_UNKNOWN},
    };
    list_init(&core->cards);
    list_init(&core->queue);
    list_init(&core->granted);
    list_init(&core->changed);
}

void core_set_time(struct core *core, usec_t now_usec) {
    core->now_usec = MAX(core->now_usec, now_usec);
}

bool core_is_due(struct core *core, usec_t since_usec, usec_t span_usec) {
    usec_t due_usec = saturating_add(since_usec, span_usec);

    if (due_usec <= core->now_usec)
        return true;
    core->deadline_usec = MIN(core->deadline_usec, due_usec);
    return false;
}

usec_t core_advance(struct core *core, usec_t now_usec) {
    core_set_time(core, now_usec);

    /* One decision can call for another: a grant starts timers, a timeout moves the queue up. */
    while (core->touched || core->deadline_usec <= core->now_usec) {
        core->touched = false;
        core->deadline_usec = USEC_INFINITY;

        LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
            drain_advance(core, lease);
            parking_advance(core, lease);
            release_advance(core, lease);
        }
        admission_run(core);
        LIST_FOREACH(struct core_card, card, &core->cards, link)
            readings_schedule(core, card);
    }

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        card->fresh = false;
    return core->deadline_usec;
}

void core_touch(struct core *core, struct lease *lease) {
    core->touched = true;
    if (lease && list_is_empty(&lease->changed_link))
        list_insert_before(&core->changed, &lease->changed_link);
}

struct lease *core_next_changed(struct core *core) {
    if (list_is_empty(&core->changed))
        return NULL;

    struct lease *lease = CONTAINER_OF(core->changed.next, struct lease, changed_link);
    list_remove(&lease->changed_link);
    return lease;
}

void core_add_card(struct core *core, struct core_card *card) {
    struct list *position = &core->cards;

    list_remove(&card->link);
    LIST_FOREACH(struct core_card, other, &core->cards, link)
        if ((unsigned)other->info.index > (unsigned)card->info.index) {
            position = &other->link;
            break;
        }
    list_insert_before(position, &card->link);
    core_touch(core, NULL);
}

struct core_card *core_find_card(const struct core *core, const char *address) {
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (streq(card->info.address, address))
            return card;
    return NULL;
}

/* A passive request yields to all others. If it did not, an engine that queues again after a drain
 * would take the card back from the very waiter that it gave way to. */
static bool is_served_before(const struct lease *a, const struct lease *b) {
    if (a->request.passive != b->request.passive)
        return b->request.passive;
    if (a->request.priority != b->request.priority)
        return a->request.priority > b->request.priority;
    if (a->queued_usec != b->queued_usec)
        return a->queued_usec < b->queued_usec;
    return a->number < b->number;
}

void core_enqueue(struct core *core, struct lease *lease) {
    struct list *position = &core->queue;

    list_remove(&lease->queue_link);
    while (position->prev != &core->queue &&
           is_served_before(lease, CONTAINER_OF(position->prev, struct lease, queue_link)))
        position = position->prev;
    list_insert_before(position, &lease->queue_link);

    lease->queued_stamp = core_stamp(core);
    lease->obstacle = (struct obstacle){0};
    core_touch(core, lease);
}

void core_submit(struct core *core, struct lease *lease) {
    lease_identify(lease, ++core->last_number);
    lease->queued_usec = core->now_usec;
    core_enqueue(core, lease);
    REPORT(core, "lease.requested", lease, .bytes = lease->request.needs_bytes);
}

void core_restore(struct core *core, struct lease *lease, bool resuming) {
    core->last_number = MAX(core->last_number, lease->number);
    if (lease->state == LEASE_WAITING || resuming)
        core_enqueue(core, lease);
    if (lease->state == LEASE_WAITING)
        return;

    if (lease_is_ending(lease))
        lease->ended_stamp = core_stamp(core);
    list_insert_before(&core->granted, &lease->granted_link);
    core_touch(core, lease);
}

/* A waiter can no longer borrow from a lease that has ended, and asks its parent instead. */
static void pass_on_waiters(struct core *core, const struct lease *lease) {
    struct lease *heir = lease->parent;

    while (heir && !lease_is_running(heir))
        heir = heir->parent;
    LIST_FOREACH(struct lease, waiter, &core->queue, queue_link)
        if (waiter->parent == lease) {
            waiter->parent = heir;
            core_touch(core, waiter);
        }
}

void core_close(struct core *core, struct lease *lease, enum outcome outcome) {
    list_remove(&lease->queue_link);
    list_remove(&lease->granted_link);
    lease->state = LEASE_CLOSED;
    lease->outcome = outcome;
    lease->closed_usec = core->now_usec;
    core_touch(core, lease);

    /* A borrower that outlasts its parent takes the parent's place on the card. */
    LIST_FOREACH(struct lease, borrower, &core->granted, granted_link)
        if (borrower->parent == lease) {
            borrower->parent = lease->parent;
            borrower->request.needs_bytes = lease->request.needs_bytes;
            core_touch(core, borrower);
        }
}

void core_refuse(struct core *core, struct lease *lease, enum refusal refusal, const char *format,
                 ...) {
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(lease->reason, sizeof(lease->reason), format, arguments);
    va_end(arguments);

    lease->refusal = refusal;
    core_close(core, lease, OUTCOME_REFUSED);
    REPORT(core, "lease.refused", lease, .detail = lease->reason);
}

void core_end(struct core *core, struct lease *lease, const char *why) {
    if (lease->state == LEASE_WAITING)
        core_refuse(core, lease, REFUSAL_CANCELLED, "cancelled: %s", why);
    if (!lease_is_running(lease))
        return;

    lease->state = LEASE_RELEASING;
    lease->ended_usec = core->now_usec;
    lease->ended_stamp = core_stamp(core);
    lease->park = PARK_NONE;
    lease->overdue = false;
    lease->card->reading_wanted = true;
    list_remove(&lease->queue_link);
    list_remove(&lease->granted_link);
    list_insert_before(&core->granted, &lease->granted_link);

    pass_on_waiters(core, lease);
    baseline_forget_departures(lease);
    core_touch(core, lease);
    REPORT(core, "lease.released", lease, .detail = why);
}

void core_interrupt(struct core *core, struct lease *lease, const char *why) {
    if (lease_is_running(lease))
        lease->ended_usec = core->now_usec;
    pass_on_waiters(core, lease);
    core_close(core, lease, OUTCOME_INTERRUPTED);
    REPORT(core, "lease.interrupted", lease, .detail = why);
}

struct member *core_add_member(struct core *core, struct lease *lease, struct process_id id,
                               const char *name) {
    struct member *member = lease_find_member(lease, id);
    if (member)
        return member;

    if (ARRAY_APPEND(lease->members, lease->n_members, (struct member){.id = id}) < 0)
        return NULL;
    member = &lease->members[lease->n_members - 1];
    TEXT_COPY(member->name, name);
    core_touch(core, lease);
    return member;
}

/* It stays on the list until a later reading. One that is already under way may still show it, and
 * its bytes must not pass for an outsider's. */
void core_member_exited(struct core *core, struct lease *lease, struct member *member) {
    member->exited_stamp = core_stamp(core);
    if (lease->card && (member->worker || member->holds))
        lease->card->reading_wanted = true;
    core_touch(core, lease);
}
