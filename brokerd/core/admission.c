/* The queue. Each waiter in turn takes a card, or takes its place in line for one: nobody behind
 * it gets that card first, however well they would fit. The exception is a line that waits for
 * memory which no drain would free: leases that yield may use the card meanwhile. */
#include "brokerd/core/explain.h"
#include "brokerd/core/internal.h"
#include "common/text.h"

/* How long a waiter holds out for a card that lacks only a usable reading, before it is told so and
 * tries the next. */
#define CHECKING_MAX_USEC USEC_PER_SEC

/* So many waiters are visited in every turn. */
#define QUEUE_FRONT 32
#define WHOLE_QUEUE_USEC_PER_WAITER 20

static bool is_candidate(const struct lease *waiter, const struct core_card *card) {
    const struct request *request = &waiter->request;

    if (waiter->card || waiter->parent)
        return card == (waiter->card ?: waiter->parent->card);
    return request_accepts(request, &card->info) && (!card->removed || !isempty(request->address));
}

static bool is_eligible(const struct core *core, const struct lease *waiter,
                        const struct core_card *card) {
    enum refusal refusal;

    return is_candidate(waiter, card) &&
           (waiter->card || gate_check_fit(core, waiter, card, &refusal, NULL) >= 0);
}

/* Of the cards that refuse a waiter, the one whose reason helps most: a scheduled one, and of those
 * the one with the most memory, or for a request of VRAM alone a discrete one. */
static uint64_t nearness(const struct lease *waiter, const struct core_card *card) {
    const struct reading *reading = &card->reading;

    if (!card->info.scheduled)
        return card_is_present(card);
    if (card->info.apu && waiter->request.needs_bytes > 0 && !waiter->request.share)
        return 2;
    return saturating_add(3, reading->pools[MAX(reading->hip_pool, POOL_VRAM)].total_bytes);
}

/* Refuses a waiter that fits none of the cards there are. With no card at all, one may yet come. */
static bool refuse_misfit(struct core *core, struct lease *waiter) {
    const struct core_card *nearest = NULL;
    enum refusal refusal = REFUSAL_NO_CARD;
    bool any_card = false;
    struct error error;

    LIST_FOREACH(struct core_card, card, &core->cards, link) {
        if (is_eligible(core, waiter, card))
            return false;
        if (is_candidate(waiter, card) &&
            (!nearest || nearness(waiter, card) > nearness(waiter, nearest)))
            nearest = card;
        any_card |= !card->removed;
    }

    if (nearest)
        (void)gate_check_fit(core, waiter, nearest, &refusal, &error);
    else if (core->why_no_card)
        error_format(&error, 0, "there is no GPU to lease: %s", core->why_no_card);
    else if (any_card && waiter->request.vendor >= 0)
        error_format(&error, 0, "this host has no card of the %s backend",
                     vendor_to_string(waiter->request.vendor));
    else
        return false;

    queue_refuse(core, waiter, refusal, "%s", error.message);
    return true;
}

/* Borrowers of one lease have a line of their own. */
static struct list **line_end(const struct lease *waiter, struct core_card *card) {
    return waiter->parent ? &waiter->parent->last_borrower : &card->last_waiter;
}

static bool waits_for_the_same(const struct lease *a, const struct lease *b) {
    return !a->card && !b->card && a->parent == b->parent &&
           a->request.vendor == b->request.vendor &&
           streq(a->request.address, b->request.address) &&
           a->request.pinned == b->request.pinned && a->request.share == b->request.share &&
           a->request.needs_bytes == b->request.needs_bytes &&
           a->request.host_needs_bytes == b->request.host_needs_bytes;
}

/* The waiter that this one must stay behind in the card's line, or NULL. */
static struct lease *find_ahead(const struct lease *waiter, struct core_card *card) {
    if (!*line_end(waiter, card))
        return NULL;

    struct lease *ahead = CONTAINER_OF(*line_end(waiter, card), struct lease, queue_link);
    bool may_pass = card->line_is_open && !waiter->parent && !waiter->request.pinned;
    return may_pass && !waits_for_the_same(ahead, waiter) ? NULL : ahead;
}

/* A passive waiter cannot drain whoever went ahead of it, so nobody may. */
static void join_line(const struct core *core, struct lease *waiter, struct core_card *card,
                      enum wait_cause cause) {
    if (!waiter->parent && !find_ahead(waiter, card))
        card->line_is_open = !waiter->request.passive && cause != WAIT_CHECKING &&
                             drain_cannot_help(core, waiter, card);
    *line_end(waiter, card) = &waiter->queue_link;
}

/* Saves the lease as it will be once granted, and changes nothing if that fails. */
static int record_grant(struct core *core, struct lease *lease, struct core_card *card) {
    const struct lease before = *lease;
    struct budget budget = fit_budget(lease, card);
    int r = 0;

    lease->request.needs_bytes = budget.vram_bytes;
    lease->request.host_needs_bytes = budget.host_bytes;
    lease->card = card;
    lease->state = LEASE_ACTIVE;
    lease->turn_began_usec = core->now_usec;
    lease->idle = false;
    lease->went_ahead = *line_end(lease, card) != NULL;
    lease->contested = !lease_is_sized(lease) && usage_find_contender(core, card);
    if (lease->n_grants++ == 0) {
        lease->granted_usec = core->now_usec;
        lease->waited_usec = saturating_sub(core->now_usec, lease->queued_usec);
        r = excess_begin(core, lease);
    }

    if (r >= 0)
        r = core->hooks->save_grant(core->userdata, lease);
    if (r < 0) {
        if (lease->bystanders != before.bystanders)
            free(lease->bystanders);
        *lease = before;
    }
    return r;
}

static int grant(struct core *core, struct lease *lease, struct core_card *card) {
    char detail[REASON_SIZE];

    int r = record_grant(core, lease, card);
    if (r < 0)
        return r;

    order_remove(core, lease);
    list_remove(&lease->granted_link);
    list_insert_before(&core->granted, &lease->granted_link);
    lease->obstacle = (struct obstacle){0};
    lease->last_borrower = NULL;
    core->counters.grants++;
    guard_begin(core, lease);
    core->counters.contested_grants += lease->contested;
    core_touch_first(core, lease);
    CORE_REPORT(core, lease->n_grants > 1 ? "lease.resumed" : "lease.granted", lease,
                .bytes = lease->request.needs_bytes,
                .detail = explain_contest(core, lease, detail));

    if (lease->request.vfio)
        core_void_card(core, card);
    return 0;
}

/* Sharers can keep the counters moving for as long as they run. After a while, a waiter that fits
 * beside them starts from the last steady reading. */
static bool has_baseline(const struct core *core, const struct core_card *card) {
    return baseline_is_settled(card) ||
           (core_has_sharer(core, card) && card_has_reading(card) && !card->reading.stable &&
            card->unsettled_usec && core->now_usec >= card->unsettled_usec + CHECKING_MAX_USEC / 2);
}

/* The cause is WAIT_NONE if the waiter now has the card. */
static struct obstacle try_card(struct core *core, struct lease *waiter, struct core_card *card) {
    struct lease *ahead = find_ahead(waiter, card);
    if (ahead)
        return (struct obstacle){WAIT_QUEUED, card, ahead, ahead->number};

    /* All that is decided for a waiter, a drain too, rests on a reading begun after it came. */
    bool outdated = card->reading_stamp < waiter->queued_stamp;
    if (outdated && !card->unanswered_usec)
        card->reading_wanted = true;

    struct obstacle obstacle = gate_examine(core, waiter, card);
    if (recount_is_pending(core, waiter, &obstacle))
        return (struct obstacle){WAIT_CHECKING, card};
    if (obstacle.cause != WAIT_NONE)
        return obstacle;
    if (waiter->client != CLIENT_PRESENT)
        return (struct obstacle){WAIT_CHECKING, card};

    if (!outdated && card->fresh && has_baseline(core, card)) {
        if (grant(core, waiter, card) < 0) {
            obstacle.cause = WAIT_STATE;
            card->fresh = false;
        }
        return obstacle;
    }
    if (waiter->obstacle.cause == WAIT_STATE)
        return (struct obstacle){WAIT_STATE, card};

    if (!card->unsettled_usec) {
        card->unsettled_usec = core->now_usec;
        card->reading_wanted = true;
    }
    card->awaited = true;
    usec_t since_usec = MIN(card->unsettled_usec, card->unanswered_usec ?: USEC_INFINITY);
    bool late = core_is_due(core, since_usec, CHECKING_MAX_USEC);
    return (struct obstacle){late ? WAIT_NO_READING : WAIT_CHECKING, card};
}

/* Of free cards, an idle one is offered first, and one that HIP cannot see last. */
enum appeal {
    APPEAL_IDLE,
    APPEAL_CONTESTED,
    APPEAL_HIDDEN,
    N_APPEALS,
};

static enum appeal appeal_of(const struct core *core, const struct core_card *card) {
    if (card->info.hidden_from_hip)
        return APPEAL_HIDDEN;
    return usage_find_contender(core, card) ? APPEAL_CONTESTED : APPEAL_IDLE;
}

static struct obstacle try_cards(struct core *core, struct lease *waiter) {
    struct obstacle best = {WAIT_NO_CARD};

    for (enum appeal appeal = 0; appeal < N_APPEALS; appeal++)
        LIST_FOREACH(struct core_card, card, &core->cards, link) {
            if (appeal_of(core, card) != appeal || !is_eligible(core, waiter, card))
                continue;

            struct obstacle obstacle = try_card(core, waiter, card);
            if (obstacle.cause <= WAIT_CHECKING || obstacle.cause == WAIT_STATE)
                return obstacle;
            if (obstacle.cause < best.cause || !best.card)
                best = obstacle;
        }
    return best;
}

/* Makes way on the card where that disturbs least. Returns it, or NULL if there is none. */
static struct core_card *make_way(struct core *core, const struct lease *waiter) {
    struct core_card *best = NULL;
    int fewest = 0;

    LIST_FOREACH(struct core_card, card, &core->cards, link) {
        if (find_ahead(waiter, card) || !is_eligible(core, waiter, card))
            continue;

        int count = drain_count(core, waiter, card);
        if (count >= 0 && (!best || count < fewest)) {
            best = card;
            fewest = count;
        }
    }
    if (fewest > 0)
        drain_for(core, waiter, best);
    return best;
}

static void set_obstacle(struct core *core, struct lease *waiter, struct obstacle obstacle) {
    obstacle.lingering = obstacle.cause == WAIT_HELD && lease_is_running(obstacle.lease) &&
                         lease_job_has_exited(obstacle.lease) &&
                         lease_find_live_member(obstacle.lease);
    bool changed = obstacle.cause != waiter->obstacle.cause ||
                   obstacle.card != waiter->obstacle.card ||
                   obstacle.number != waiter->obstacle.number ||
                   obstacle.lingering != waiter->obstacle.lingering;
    char detail[REASON_SIZE];

    TEXT_COPY(obstacle.id, obstacle.lease ? obstacle.lease->id : "");
    waiter->obstacle = obstacle;
    if (!changed || obstacle.cause == WAIT_CHECKING)
        return;

    waiter->n_obstacles++;
    core_touch(core, waiter);
    CORE_REPORT(core, "lease.waiting", waiter, obstacle.card,
                .detail = explain_wait(core, waiter, detail));
}

static void serve(struct core *core, struct lease *waiter) {
    char why[REASON_SIZE];

    lockstep_advance(core, waiter);
    ending_review_waiter(core, waiter);
    if (!lease_is_queued(waiter) || refuse_misfit(core, waiter))
        return;

    struct lease *previous = companions_previous(core, waiter);
    if (previous && !previous->card) {
        set_obstacle(core, waiter,
                     (struct obstacle){WAIT_QUEUED, core_find_card(core, waiter->request.address),
                                       previous, previous->number});
        return;
    }

    struct obstacle obstacle = try_cards(core, waiter);
    if (obstacle.cause == WAIT_NONE)
        return;

    /* A grant that races its timeout wins, so the shortest wait still gets a card that is free. */
    if (obstacle.cause != WAIT_CHECKING && !waiter->card &&
        core_is_due(core, waiter->queued_usec, waiter->request.wait_usec)) {
        TEXT_COPY(obstacle.id, obstacle.lease ? obstacle.lease->id : "");
        waiter->obstacle = obstacle;
        waiter->last_wait_reason = strdup(explain_wait(core, waiter, why));
        queue_refuse(core, waiter, REFUSAL_TIMEOUT, "no lease within %s: %s",
                     FORMAT_DURATION(waiter->request.wait_usec), why);
        return;
    }

    /* A waiter that is about to get one card leaves the others to those behind it. */
    struct core_card *prospect =
        obstacle.cause == WAIT_CHECKING ? obstacle.card : make_way(core, waiter);
    if (prospect && obstacle.cause != WAIT_CHECKING && obstacle.cause != WAIT_NO_READING) {
        struct obstacle there = gate_examine(core, waiter, prospect);
        if (there.cause != WAIT_NONE)
            obstacle = there;
    }
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (prospect ? card == prospect : is_eligible(core, waiter, card))
            join_line(core, waiter, card, obstacle.cause);
    set_obstacle(core, waiter, obstacle);
}

/* Puts the newcomers at the end of a long queue behind the waiters before them. Returns false if
 * one of them differs from that waiter, and so needs a pass over the whole queue. */
static bool place_newcomers(struct core *core) {
    struct list *link = core->queue.prev;

    while (link != &core->queue &&
           CONTAINER_OF(link, struct lease, queue_link)->obstacle.cause == WAIT_NONE)
        link = link->prev;

    for (; link != &core->queue && link->next != &core->queue; link = link->next) {
        struct lease *ahead = CONTAINER_OF(link, struct lease, queue_link),
                     *waiter = CONTAINER_OF(link->next, struct lease, queue_link);

        if (ahead->obstacle.cause != WAIT_QUEUED || !waits_for_the_same(ahead, waiter))
            return false;
        waiter->position = ahead->position + 1;
        set_obstacle(core, waiter,
                     (struct obstacle){WAIT_QUEUED, ahead->obstacle.card, ahead, ahead->number});
    }
    return true;
}

/* Those far back in a long queue only wait behind each other. They are visited at an interval that
 * grows with their number, so that a turn costs the same however long the queue is. */
static void serve_queue(struct core *core) {
    bool whole = core->queue_has_far_heads || core->now_usec >= core->whole_queue_usec;
    size_t position = 0;

    core->queue_has_far_heads = false;
    LIST_FOREACH(struct lease, waiter, &core->queue, queue_link) {
        if (position == QUEUE_FRONT && !whole && place_newcomers(core)) {
            (void)core_is_due(core, core->whole_queue_usec, 0);
            return;
        }

        whole |= position == QUEUE_FRONT;
        waiter->position = position + 1;
        serve(core, waiter);
        if (core->order_outdated) /* a leader's successor has moved up; the rules run again */
            return;
        if (lease_is_queued(waiter) && ++position > QUEUE_FRONT &&
            waiter->obstacle.cause != WAIT_QUEUED)
            core->queue_has_far_heads = true;
    }
    core->whole_queue_usec = core->now_usec + position * WHOLE_QUEUE_USEC_PER_WAITER;
}

void admission_run(struct core *core) {
    LIST_FOREACH(struct core_card, card, &core->cards, link) {
        card->last_waiter = NULL;
        card->awaited = false;
    }
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        lease->last_borrower = NULL;

    order_update(core);
    serve_queue(core);

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (!card->awaited)
            card->unsettled_usec = 0;
}
