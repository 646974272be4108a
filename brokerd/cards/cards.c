#include "brokerd/cards/cards.h"

#include <fcntl.h>

#include "brokerd/cards/lock.h"
#include "brokerd/loop.h"
#include "common/text.h"
#include "probe/discover.h"
#include "probe/sys/hotplug.h"

/* More than a discovery has open at once, with room for the readings that run beside it. */
#define DISCOVERY_DESCRIPTORS 8

struct discovery {
    struct background_job job;
    struct cards *cards;
    struct probe probe;
    struct card_list previous, found;
    int result;
    bool reads_host;
    struct host_reading host;
};

static void void_card(struct card_monitor *monitor) {
    card_monitor_retire_thread(monitor);
    core_void_card(monitor->setup->core, &monitor->card);
}

static void report_move(struct cards *cards, const struct core_card *card, bool was_removed) {
    const struct card *info = &card->info;

    if (info->state == CARD_PASSTHROUGH)
        CORE_REPORT(cards->setup.core, "card.passthrough", .card = card, .detail = info->driver);
    else if (info->state == CARD_PRESENT)
        CORE_REPORT(cards->setup.core, was_removed ? "card.added" : "card.returned", .card = card,
                    .detail = info->name);
    else
        CORE_REPORT(cards->setup.core, "card.removed", .card = card, .detail = "it has no driver");
}

/* Returns -EBUSY if another broker has the card, which is then shown but not scheduled. */
static int update_card(struct cards *cards, struct core_card *card, const struct card *info,
                       bool first, struct error *error) {
    struct card_monitor *monitor = card_monitor_of(card);
    bool was_removed = card->removed, was_scheduled = card->info.scheduled;
    bool moved = !first && (was_removed || info->state != card->info.state);
    bool changed = info->index != card->info.index || info->kfd_gpu_id != card->info.kfd_gpu_id ||
                   info->apu != card->info.apu;

    card->removed = false;
    card->info = *info;
    int r = 0;
    if (info->scheduled && !cards->config->nested && monitor->lock_fd < 0)
        r = monitor->lock_fd = card_lock(&cards->probe, info, error);
    if (r < 0) {
        card->info.scheduled = false;
        TEXT_COPY(card->info.unscheduled_reason, error->message);
    }

    if (moved) {
        report_move(cards, card, was_removed);
        void_card(monitor);
    } else if (changed)
        card_monitor_retire_thread(monitor);
    if (moved || changed || was_scheduled != card->info.scheduled)
        core_add_card(cards->setup.core, card);
    return MIN(r, 0);
}

struct core_card *cards_recall(struct cards *cards, const char *address) {
    struct card info = {.index = -1, .state = CARD_DETACHED, .apu = true};

    struct core_card *card = core_find_card(cards->setup.core, address);
    if (card)
        return card;

    TEXT_COPY(info.address, address);
    TEXT_COPY(info.id, address);
    struct card_monitor *monitor = card_monitor_new(&cards->setup, &info);
    if (!monitor)
        return NULL;
    monitor->card.removed = true;
    return &monitor->card;
}

/* Takes over `list`. */
static int adopt_list(struct cards *cards, struct card_list list, bool first, struct error *error) {
    int result = 0;

    card_list_done(&cards->list);
    cards->list = list;
    cards->setup.core->why_no_card = list.none_can_come ? cards->list.warning.message : NULL;

    LIST_FOREACH(struct core_card, card, &cards->setup.core->cards, link)
        if (!card->removed && !card_list_find(&list, card->info.address)) {
            card->removed = true;
            CORE_REPORT(cards->setup.core, "card.removed", .card = card,
                        .detail = "it has left the bus");
            void_card(card_monitor_of(card));
        }

    for (size_t i = 0; i < list.n_cards; i++) {
        const struct card *info = &list.cards[i];
        struct core_card *card = cards_recall(cards, info->address);

        int r = card ? update_card(cards, card, info, first, error) : error_oom(error);
        result = MIN(result, r);
    }
    return result;
}

/* Without them every card would seem to have gone, and that voids its leases' baselines. */
static int check_spare_descriptors(void) {
    int fds[DISCOVERY_DESCRIPTORS], n_open = 0;

    while (n_open < DISCOVERY_DESCRIPTORS && (fds[n_open] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        n_open++;
    for (int i = 0; i < n_open; i++)
        (void)close(fds[i]);
    return n_open < DISCOVERY_DESCRIPTORS ? -EMFILE : 0;
}

static struct discovery *discovery_of(struct background_job *job) {
    return CONTAINER_OF(job, struct discovery, job);
}

static void run_discovery(struct background_job *job) {
    struct discovery *discovery = discovery_of(job);

    if (discovery->reads_host)
        probe_read_host(&discovery->probe, &discovery->host);
    discovery->result =
        check_spare_descriptors()
            ?: probe_discover(&discovery->probe, &discovery->previous, &discovery->found);
}

static void finish_discovery(struct background_job *job) {
    struct discovery *discovery = discovery_of(job);
    struct cards *cards = discovery->cards;
    struct error error;

    cards->discovering = false;
    if (discovery->reads_host)
        cards->setup.core->host = discovery->host;
    if (discovery->result >= 0 &&
        adopt_list(cards, TAKE_VALUE(discovery->found, (struct card_list){0}), false, &error) < 0)
        log_debug("%s", error.message);
}

static void free_discovery(struct background_job *job) {
    card_list_done(&discovery_of(job)->previous);
    card_list_done(&discovery_of(job)->found);
    free(discovery_of(job));
}

static bool is_well(const struct core_card *card) {
    return card_is_present(card) && !card->failing;
}

static bool any_is_well(const struct core *core) {
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (is_well(card) && core_may_probe(core, card))
            return true;
    return false;
}

static bool all_is_well(const struct core *core) {
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (!is_well(card))
            return false;
    return !list_is_empty(&core->cards);
}

static void start_discovery(struct cards *cards) {
    static const struct background_job_type type = {run_discovery, finish_discovery,
                                                    free_discovery};

    _cleanup_free_ struct discovery *discovery = calloc(1, sizeof(*discovery));
    if (!discovery || card_list_copy(&cards->list, &discovery->previous) < 0)
        return;

    discovery->cards = cards;
    discovery->probe = cards->probe;
    /* With no card to read, nothing else would keep the host's figures fresh. */
    discovery->reads_host = !any_is_well(cards->setup.core);
    cards->discovering = true;
    cards->discovery_wanted = cards->setup.card_moved = false;
    background_submit(cards->discovery_thread, &TAKE_PTR(discovery)->job, &type);
}

static int on_hotplug(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                      void *userdata) {
    struct cards *cards = userdata;

    for (struct hotplug_event event; hotplug_next(cards->hotplug, &event);) {
        struct core_card *card = core_find_card(cards->setup.core, event.address);
        if (card && event.unbound)
            void_card(card_monitor_of(card));
    }
    cards->discovery_wanted = true;
    return 0;
}

static int arm_timer(struct cards *cards);

/* In a container udev can be opened and still never report anything. So while a card is missing or
 * failing, the cards are also looked for at each poll. */
static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct cards *cards = userdata;

    LIST_FOREACH(struct core_card, card, &cards->setup.core->cards, link)
        card_lock_answer(card_monitor_of(card)->lock_fd);

    cards->discovery_wanted |= !cards->hotplug || !all_is_well(cards->setup.core);
    return arm_timer(cards);
}

static int arm_timer(struct cards *cards) {
    return loop_set_timer(cards->setup.loop, &cards->timer,
                          cards->setup.core->now_usec + cards->config->policy.poll_usec, on_timer,
                          cards);
}

static void watch_udev(struct cards *cards) {

    int r = hotplug_new(&cards->hotplug);
    if (r >= 0)
        r = sd_event_add_io(cards->setup.loop, &cards->hotplug_source, hotplug_fd(cards->hotplug),
                            EPOLLIN, on_hotplug, cards);
    if (r < 0) {
        cards->hotplug = hotplug_free(cards->hotplug);
        log_debug_errno(r, "no udev, so cards are looked for at each poll: %m");
    }
}

static void log_cards(const struct card_list *list) {
    if (!isempty(list->warning.message))
        log_warning("%s", list->warning.message);
    if (list->n_cards == 0 && !list->none_can_come)
        log_warning("no GPU found yet; requests will wait for one");

    for (const struct card *info = list->cards; info < list->cards + list->n_cards; info++)
        log_info("%s is %s at %s%s%s", info->id, info->name, info->address,
                 info->scheduled ? "" : ", not scheduled: ",
                 info->scheduled ? "" : info->unscheduled_reason);
}

int cards_open(struct cards *cards) {
    const struct config *config = cards->config;
    struct card_list list;
    struct error error;

    cards->setup.probe = &cards->probe;
    int r = probe_init(&cards->probe, config->sysroot, config->gpu_backend, config->gpus, &error);
    if (r >= 0 && !config->sysroot)
        watch_udev(cards);
    if (r >= 0)
        r = probe_discover(&cards->probe, NULL, &list) < 0 ? error_oom(&error)
                                                           : adopt_list(cards, list, true, &error);
    if (r < 0)
        return log_error_errno(r, "%s", error.message);

    log_cards(&cards->list);
    probe_read_host(&cards->probe, &cards->setup.core->host);
    r = background_new(cards->setup.loop, BACKGROUND_STRICT, &cards->discovery_thread);
    if (r >= 0)
        r = arm_timer(cards);
    return r < 0 ? log_error_errno(r, "cannot watch the cards: %m") : 0;
}

void cards_reload(struct cards *cards) {
    LIST_FOREACH(struct core_card, card, &cards->setup.core->cards, link)
        card->reading_wanted = true;
    core_touch(cards->setup.core, NULL);
    (void)arm_timer(cards);
}

void cards_done(struct cards *cards) {
    background_free(cards->discovery_thread);

    LIST_FOREACH(struct core_card, card, &cards->setup.core->cards, link)
        card_monitor_free(card_monitor_of(card));
    loop_drop(&cards->hotplug_source);
    loop_drop(&cards->timer);
    hotplug_free(cards->hotplug);

    card_list_done(&cards->list);
}

/* NVML lets go of any device only with its last user, so NVIDIA's threads stop together. */
static bool share_a_driver_handle(const struct core_card *a, const struct core_card *b) {
    return a == b || (a->info.vendor == VENDOR_NVIDIA && b->info.vendor == VENDOR_NVIDIA);
}

static bool is_retiring(const struct cards *cards, const struct core_card *card) {
    LIST_FOREACH(struct core_card, other, &cards->setup.core->cards, link)
        if (share_a_driver_handle(card, other) && card_monitor_of(other)->retiring)
            return true;
    return false;
}

bool cards_have_let_go(const struct cards *cards, const struct core_card *card) {
    return !card_monitor_of(card)->thread && !is_retiring(cards, card);
}

void cards_sync(struct cards *cards) {
    struct core *core = cards->setup.core;

    /* A discovery that is under way may have missed the change, so another follows it. */
    if ((cards->discovery_wanted || cards->setup.card_moved) && !cards->discovering)
        start_discovery(cards);

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (card_monitor_of(card)->thread && !core_may_probe(core, card))
            card_monitor_retire_thread(card_monitor_of(card));

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (is_retiring(cards, card))
            card_monitor_retire_thread(card_monitor_of(card));
        else if (card->reading_wanted && !card_monitor_of(card)->reading_held &&
                 core_may_probe(core, card))
            card_monitor_read(card_monitor_of(card));
}

bool cards_are_read(const struct cards *cards) {
    LIST_FOREACH(struct core_card, card, &cards->setup.core->cards, link)
        if (core_may_probe(cards->setup.core, card) && !card->failing && !card->reading.searched)
            return false;
    return true;
}
