/* The order of the queue. Waiters stand in classes: by priority, and passive ones behind all
 * others. Within a class they stand in order of arrival.
 *
 * With `queue = fair`, each user's first waiter in a class is a leader. The leaders go to the front
 * of their class, the one whose user has lately held cards least going first. A user's waiters
 * are also linked to each other, so that no change needs a pass over the whole queue. */
#include "brokerd/core/internal.h"

/* So many can push a waiter from the front of a long queue to where it is seldom visited. */
#define MOVES_MAX 16

static struct lease *waiter_at(const struct list *link) {
    return CONTAINER_OF(link, struct lease, queue_link);
}

/* A passive request yields to all others. If it did not, an engine that queues again after a drain
 * would take the card back from the very waiter that it gave way to. */
static int class_of(const struct lease *waiter) {
    return (int)waiter->request.priority - (waiter->request.passive ? PRIORITY_HOLD + 1 : 0);
}

static bool arrived_before(const struct lease *a, const struct lease *b) {
    return a->queued_usec != b->queued_usec ? a->queued_usec < b->queued_usec
                                            : a->number < b->number;
}

static bool is_served_before(const struct lease *a, const struct lease *b) {
    if (class_of(a) != class_of(b))
        return class_of(a) > class_of(b);
    if (lease_leads(a) != lease_leads(b))
        return lease_leads(a);
    if (lease_leads(a) && a->use_seconds != b->use_seconds)
        return a->use_seconds < b->use_seconds;
    return arrived_before(a, b);
}

/* Puts the waiter behind its user's leader, or makes it a leader. */
static void join_user(struct core *core, struct lease *lease) {
    LIST_FOREACH(struct lease, leader, &core->leaders, leader_link) {
        if (leader->request.uid != lease->request.uid || class_of(leader) != class_of(lease))
            continue;

        struct list *position = &leader->user_link;
        while (position->prev != &leader->user_link &&
               arrived_before(lease, CONTAINER_OF(position->prev, struct lease, user_link)))
            position = position->prev;
        list_insert_before(position, &lease->user_link);
        return;
    }
    list_insert_before(&core->leaders, &lease->leader_link);
    core->order_outdated = true;
}

/* Moves the waiter forward to its place, and returns whether it had to. */
static bool move_up(struct core *core, struct lease *lease) {
    struct list *position = &lease->queue_link;

    while (position->prev != &core->queue && is_served_before(lease, waiter_at(position->prev)))
        position = position->prev;
    if (position == &lease->queue_link)
        return false;

    list_remove(&lease->queue_link);
    list_insert_before(position, &lease->queue_link);
    return true;
}

void order_insert(struct core *core, struct lease *lease) {
    order_remove(core, lease);
    if (core->order_is_fair)
        join_user(core, lease);
    list_insert_before(&core->queue, &lease->queue_link);
    (void)move_up(core, lease);
}

/* A leader's place goes to its user's next waiter, until order_update() sorts the leaders. */
void order_remove(struct core *core, struct lease *lease) {
    if (lease_leads(lease) && !list_is_empty(&lease->user_link)) {
        struct lease *next = CONTAINER_OF(lease->user_link.next, struct lease, user_link);

        list_remove(&next->queue_link);
        list_insert_before(&lease->queue_link, &next->queue_link);
        list_insert_before(&lease->leader_link, &next->leader_link);
        core->order_outdated = true;
    }
    list_remove(&lease->queue_link);
    list_remove(&lease->leader_link);
    list_remove(&lease->user_link);
}

void order_note_end(struct core *core, const struct lease *lease) {
    if (!lease->parent)
        recent_use_add(&core->use, lease->request.uid, lease_held_usec(lease, core->now_usec), 0,
                       core->now_usec);
    core->order_outdated |= core->policy->queue == QUEUE_FAIR;
}

static double use_seconds(const struct core *core, uid_t uid) {
    double seconds = recent_use_seconds(&core->use, uid, core->now_usec);

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->request.uid == uid && lease_is_on_card(lease) && !lease->parent)
            seconds += recent_use_of_running(lease_held_usec(lease, core->now_usec));
    return seconds;
}

/* After the setting has changed. */
static void rebuild(struct core *core) {
    struct list waiters;

    list_init(&waiters);
    LIST_FOREACH(struct lease, waiter, &core->queue, queue_link) {
        list_remove(&waiter->leader_link);
        list_remove(&waiter->user_link);
        list_remove(&waiter->queue_link);
        list_insert_before(&waiters, &waiter->queue_link);
    }

    core->order_is_fair = core->policy->queue == QUEUE_FAIR;
    core->whole_queue_usec = 0;
    LIST_FOREACH(struct lease, waiter, &waiters, queue_link)
        order_insert(core, waiter);
}

void order_update(struct core *core) {
    size_t n_moves = 0;

    if (core->order_is_fair != (core->policy->queue == QUEUE_FAIR))
        rebuild(core);
    if (!core->order_outdated)
        return;
    core->order_outdated = false;

    LIST_FOREACH(struct lease, leader, &core->leaders, leader_link)
        leader->use_seconds = use_seconds(core, leader->request.uid);
    for (size_t n_before = SIZE_MAX; n_moves != n_before;) {
        n_before = n_moves;
        LIST_FOREACH(struct lease, leader, &core->leaders, leader_link)
            n_moves += move_up(core, leader);
    }
    if (n_moves >= MOVES_MAX)
        core->whole_queue_usec = 0;
}
