/* The order of the queue. Waiters stand in classes: by priority, and passive ones behind all
 * others. Within a class they stand in order of arrival.
 *
 * With `queue = fair`, each user's first waiter in a class is a leader. The leaders go to the front
 * of their class, the one whose user has lately held cards least going first. */
#include "brokerd/core/internal.h"

/* How far back a newcomer looks for an earlier waiter of its user's, to spare a pass over all. */
#define LOOK_BACK_MAX 32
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

static bool is_served_before(const struct lease *a, const struct lease *b) {
    if (class_of(a) != class_of(b))
        return class_of(a) > class_of(b);
    if (a->leads != b->leads)
        return a->leads;
    if (a->leads && a->use_seconds != b->use_seconds)
        return a->use_seconds < b->use_seconds;
    if (a->queued_usec != b->queued_usec)
        return a->queued_usec < b->queued_usec;
    return a->number < b->number;
}

static bool follows_own_waiter(const struct core *core, const struct lease *lease) {
    const struct list *link = lease->queue_link.prev;

    for (int i = 0; i < LOOK_BACK_MAX && link != &core->queue; i++, link = link->prev)
        if (waiter_at(link)->request.uid == lease->request.uid)
            return class_of(waiter_at(link)) == class_of(lease) && !waiter_at(link)->leads;
    return false;
}

void order_insert(struct core *core, struct lease *lease) {
    struct list *position = &core->queue;

    order_remove(core, lease);
    while (position->prev != &core->queue && is_served_before(lease, waiter_at(position->prev)))
        position = position->prev;
    list_insert_before(position, &lease->queue_link);
    core->order_outdated |= core->policy->queue == QUEUE_FAIR && !follows_own_waiter(core, lease);
}

void order_remove(struct core *core, struct lease *lease) {
    list_remove(&lease->queue_link);
    core->order_outdated |= lease->leads;
    lease->leads = false;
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

/* Inserts the waiter into a list that is in order, looking from its front. */
static void insert_from_front(struct list *list, struct lease *lease) {
    struct list *position = list->next;

    while (position != list && is_served_before(waiter_at(position), lease))
        position = position->next;
    list_insert_before(position, &lease->queue_link);
}

static void move_to(struct list *list, struct lease *lease) {
    list_remove(&lease->queue_link);
    insert_from_front(list, lease);
}

/* The user's leader in the waiter's class, or NULL. */
static struct lease *find_leader(struct list *leaders, const struct lease *waiter) {
    LIST_FOREACH(struct lease, leader, leaders, queue_link)
        if (leader->request.uid == waiter->request.uid && class_of(leader) == class_of(waiter))
            return leader;
    return NULL;
}

/* A leader stays one until it leaves the queue, so no user's waiters change places. */
void order_update(struct core *core) {
    bool fair = core->policy->queue == QUEUE_FAIR;
    struct list moved;
    size_t n_moved = 0;

    if (!core->order_outdated && fair == core->order_is_fair)
        return;
    core->order_outdated = false;
    core->order_is_fair = fair;

    list_init(&moved);
    LIST_FOREACH(struct lease, waiter, &core->queue, queue_link) {
        if (!waiter->leads && (!fair || find_leader(&moved, waiter)))
            continue;

        waiter->leads = fair;
        waiter->use_seconds = use_seconds(core, waiter->request.uid);
        move_to(&moved, waiter);
    }
    LIST_FOREACH(struct lease, waiter, &moved, queue_link) {
        move_to(&core->queue, waiter);
        if (++n_moved == MOVES_MAX)
            core->whole_queue_usec = 0;
    }
}
