#include "brokerd/cards/cards.h"

#include <fcntl.h>

#include "brokerd/broker.h"
#include "brokerd/loop.h"
#include "common/text.h"
#include "probe/discover.h"
#include "probe/sys/background-call.h"
#include "probe/sys/hotplug.h"

/* How long the loop stands still for a discovery. Only one that must ask a driver about a new card
 * takes more than a moment, and that one may never end. */
#define DISCOVERY_PATIENCE_USEC (500 * USEC_PER_MSEC)
/* More than a discovery has open at once, with room for the readings that run beside it. */
#define DISCOVERY_DESCRIPTORS 8

struct discovery {
    struct probe probe;
    struct card_list previous, found;
    int result;
};

static void void_card_monitor(struct card_monitor *card_monitor) {
    card_monitor_retire_reader_thread(card_monitor);
    core_void_card(&card_monitor->broker->core, &card_monitor->card);
}

static void report_move(struct broker *broker, const struct core_card *card, bool was_removed) {
    const struct card *info = &card->info;

    if (info->state == CARD_PASSTHROUGH)
        EVENT(broker, "card.passthrough", .card = card, .detail = info->driver);
    else if (info->state == CARD_PRESENT)
        EVENT(broker, was_removed ? "card.added" : "card.returned", .card = card,
              .detail = info->name);
    else
        EVENT(broker, "card.removed", .card = card, .detail = "it has no driver");
}

/* Returns -EBUSY if another broker has the card, which is then shown but not scheduled. */
static int update_card_monitor(struct card_monitor *card_monitor, const struct card *info,
                               struct error *error) {
    struct broker *broker = card_monitor->broker;
    struct core_card *card = &card_monitor->card;
    bool was_removed = card->removed, was_scheduled = card->info.scheduled;
    bool moved = was_removed || info->state != card->info.state;
    bool changed = info->index != card->info.index || info->kfd_gpu_id != card->info.kfd_gpu_id ||
                   info->apu != card->info.apu;

    card->removed = false;
    card->info = *info;
    int r = info->scheduled ? card_monitor_lock(card_monitor, error) : 0;
    if (r < 0) {
        card->info.scheduled = false;
        TEXT_COPY(card->info.unscheduled_reason, error->message);
    }

    if (moved) {
        report_move(broker, card, was_removed);
        void_card_monitor(card_monitor);
    } else if (changed)
        card_monitor_retire_reader_thread(card_monitor);
    if (moved || changed || was_scheduled != card->info.scheduled)
        core_add_card(&broker->core, card);
    return r;
}

struct card_monitor *cards_recall(struct broker *broker, const char *address) {
    struct card info = {.index = -1, .state = CARD_DETACHED, .apu = true};

    struct core_card *card = core_find_card(&broker->core, address);
    if (card)
        return card_monitor_of(card);

    TEXT_COPY(info.address, address);
    TEXT_COPY(info.id, address);
    struct card_monitor *card_monitor = card_monitor_new(broker, &info);
    if (card_monitor)
        card_monitor->card.removed = true;
    return card_monitor;
}

/* Takes over `list`. */
static int adopt_list(struct broker *broker, struct card_list list, bool first,
                      struct error *error) {
    struct cards *cards = &broker->cards;
    int result = 0;

    card_list_done(&cards->list);
    cards->list = list;

    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        if (!card->removed && !card_list_find(&list, card->info.address)) {
            card->removed = true;
            EVENT(broker, "card.removed", .card = card, .detail = "it has left the bus");
            void_card_monitor(card_monitor_of(card));
        }

    for (size_t i = 0; i < list.n_cards; i++) {
        const struct card *info = &list.cards[i];
        struct card_monitor *card_monitor =
            first ? card_monitor_new(broker, info) : cards_recall(broker, info->address);

        int r = card_monitor ? update_card_monitor(card_monitor, info, error) : error_oom(error);
        result = MIN(result, r);
    }
    return result;
}

static void discovery_run(void *data) {
    struct discovery *discovery = data;

    discovery->result = probe_discover(&discovery->probe, &discovery->previous, &discovery->found);
}

static void discovery_done(void *data) {
    card_list_done(&((struct discovery *)data)->previous);
    card_list_done(&((struct discovery *)data)->found);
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

static int start_discovery(struct cards *cards) {
    static const struct background_call_type type = {sizeof(struct discovery), discovery_run,
                                                     discovery_done};
    struct discovery discovery = {.probe = cards->probe};

    int r = check_spare_descriptors() ?: card_list_copy(&cards->list, &discovery.previous);
    return r < 0 ? r : background_call_start(&type, &discovery, &cards->discovery);
}

static void finish_discovery(struct broker *broker, usec_t deadline_usec) {
    struct cards *cards = &broker->cards;
    struct error error;

    struct discovery *discovery = background_call_wait(cards->discovery, deadline_usec);
    if (!discovery)
        return;

    if (discovery->result >= 0 &&
        adopt_list(broker, TAKE_VALUE(discovery->found, (struct card_list){0}), false, &error) < 0)
        log_debug("%s", error.message);
    cards->discovery = background_call_free(cards->discovery);
}

/* A late discovery has missed whatever happened since it began, so another follows it. */
void cards_rediscover(struct broker *broker) {
    struct cards *cards = &broker->cards;

    if (cards->discovery)
        finish_discovery(broker, 0);
    if (!cards->discovery && start_discovery(cards) >= 0)
        finish_discovery(broker, now_usec(CLOCK_MONOTONIC) + DISCOVERY_PATIENCE_USEC);
}

static int on_hotplug(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                      void *userdata) {
    struct broker *broker = userdata;

    for (struct hotplug_event event; hotplug_next(broker->cards.hotplug, &event);) {
        struct core_card *card = core_find_card(&broker->core, event.address);
        if (card && event.unbound)
            void_card_monitor(card_monitor_of(card));
    }
    cards_rediscover(broker);
    return 0;
}

static bool all_is_well(const struct core *core) {
    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (!card_is_present(card) || card->failing)
            return false;
    return !list_is_empty(&core->cards);
}

static int arm_timer(struct broker *broker);

/* In a container udev can be opened and still never speak, so it is not trusted with bad news. */
static int on_timer(_unused_ sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct broker *broker = userdata;

    if (!broker->cards.hotplug || broker->cards.discovery || !all_is_well(&broker->core))
        cards_rediscover(broker);
    if (!all_is_well(&broker->core))
        probe_read_host(&broker->cards.probe, &broker->core.host);
    return arm_timer(broker);
}

static int arm_timer(struct broker *broker) {
    return loop_set_timer(broker->loop, &broker->cards.timer,
                          broker_now(broker) + broker->config->poll_usec, on_timer, broker);
}

static void watch_udev(struct broker *broker) {
    struct cards *cards = &broker->cards;

    int r = hotplug_new(&cards->hotplug);
    if (r >= 0)
        r = sd_event_add_io(broker->loop, &cards->hotplug_source, hotplug_fd(cards->hotplug),
                            EPOLLIN, on_hotplug, broker);
    if (r < 0) {
        cards->hotplug = hotplug_free(cards->hotplug);
        log_debug_errno(r, "no udev, so cards are looked for at each poll: %m");
    }
}

static void log_cards(const struct card_list *list) {
    if (!isempty(list->warning.message))
        log_warning("%s", list->warning.message);
    if (list->n_cards == 0)
        log_warning("no GPU found yet; requests will wait for one");

    for (const struct card *info = list->cards; info < list->cards + list->n_cards; info++)
        log_info("%s is %s at %s%s%s", info->id, info->name, info->address,
                 info->scheduled ? "" : ", not scheduled: ",
                 info->scheduled ? "" : info->unscheduled_reason);
}

int cards_open(struct broker *broker) {
    const struct config *config = broker->config;
    struct cards *cards = &broker->cards;
    struct card_list list;
    struct error error;

    int r = probe_init(&cards->probe, config->sysroot, config->gpu_backend, config->gpus, &error);
    if (r >= 0 && !config->sysroot)
        watch_udev(broker);
    if (r >= 0)
        r = probe_discover(&cards->probe, NULL, &list) < 0 ? error_oom(&error)
                                                           : adopt_list(broker, list, true, &error);
    if (r < 0)
        return log_error_errno(r, "%s", error.message);

    log_cards(&cards->list);
    probe_read_host(&cards->probe, &broker->core.host);
    return arm_timer(broker) < 0 ? log_oom() : 0;
}

void cards_reload(struct broker *broker) {
    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        card->reading_wanted = true;
    core_touch(&broker->core, NULL);
    (void)arm_timer(broker);
}

void cards_done(struct broker *broker) {
    struct cards *cards = &broker->cards;

    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        card_monitor_free(card_monitor_of(card));
    loop_drop(&cards->hotplug_source);
    loop_drop(&cards->timer);
    hotplug_free(cards->hotplug);
    background_call_free(cards->discovery);
    card_list_done(&cards->list);
}

/* NVML lets go of any device only with its last user, so NVIDIA's samplers stop together. */
static bool share_a_driver_handle(const struct core_card *a, const struct core_card *b) {
    return a == b || (a->info.vendor == VENDOR_NVIDIA && b->info.vendor == VENDOR_NVIDIA);
}

static bool is_retiring(const struct broker *broker, const struct core_card *card) {
    LIST_FOREACH(struct core_card, other, &broker->core.cards, link)
        if (share_a_driver_handle(card, other) && card_monitor_of(other)->retiring)
            return true;
    return false;
}

bool cards_have_let_go(const struct broker *broker, const struct core_card *card) {
    return !card_monitor_of(card)->reader_thread && !is_retiring(broker, card);
}

void cards_sync(struct broker *broker) {
    struct core *core = &broker->core;

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (card_monitor_of(card)->reader_thread && !core_may_probe(core, card))
            card_monitor_retire_reader_thread(card_monitor_of(card));

    LIST_FOREACH(struct core_card, card, &core->cards, link)
        if (is_retiring(broker, card))
            card_monitor_retire_reader_thread(card_monitor_of(card));
        else if (card->reading_wanted && core_may_probe(core, card))
            card_monitor_read(card_monitor_of(card));
}

bool cards_are_read(const struct broker *broker) {
    LIST_FOREACH(struct core_card, card, &broker->core.cards, link)
        if (core_may_probe(&broker->core, card) && !card->failing && !card->reading.searched)
            return false;
    return true;
}
