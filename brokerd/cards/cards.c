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

static void void_station(struct station *station) {
    station_retire_sampler(station);
    core_void_gpu(&station->broker->core, &station->gpu);
}

static void report_move(struct broker *broker, const struct gpu *gpu, bool was_removed) {
    const struct card *card = &gpu->card;

    if (card->state == CARD_PASSTHROUGH)
        EVENT(broker, "card.passthrough", .gpu = gpu, .detail = card->driver);
    else if (card->state == CARD_PRESENT)
        EVENT(broker, was_removed ? "card.added" : "card.returned", .gpu = gpu,
              .detail = card->name);
    else
        EVENT(broker, "card.removed", .gpu = gpu, .detail = "it has no driver");
}

/* Returns -EBUSY if another broker has the card, which is then shown but not scheduled. */
static int update_station(struct station *station, const struct card *card, struct error *error) {
    struct broker *broker = station->broker;
    struct gpu *gpu = &station->gpu;
    bool was_removed = gpu->removed, was_scheduled = gpu->card.scheduled;
    bool moved = was_removed || card->state != gpu->card.state;
    bool changed = card->index != gpu->card.index || card->kfd_gpu_id != gpu->card.kfd_gpu_id ||
                   card->apu != gpu->card.apu;

    gpu->removed = false;
    gpu->card = *card;
    int r = card->scheduled ? station_lock(station, error) : 0;
    if (r < 0) {
        gpu->card.scheduled = false;
        TEXT_COPY(gpu->card.unscheduled_reason, error->message);
    }

    if (moved) {
        report_move(broker, gpu, was_removed);
        void_station(station);
    } else if (changed)
        station_retire_sampler(station);
    if (moved || changed || was_scheduled != gpu->card.scheduled)
        core_add_gpu(&broker->core, gpu);
    return r;
}

struct station *cards_recall(struct broker *broker, const char *address) {
    struct card card = {.index = -1, .state = CARD_DETACHED, .apu = true};

    struct gpu *gpu = core_find_gpu(&broker->core, address);
    if (gpu)
        return station_of(gpu);

    TEXT_COPY(card.address, address);
    TEXT_COPY(card.id, address);
    struct station *station = station_new(broker, &card);
    if (station)
        station->gpu.removed = true;
    return station;
}

/* Takes over `list`. */
static int adopt_list(struct broker *broker, struct card_list list, bool first,
                      struct error *error) {
    struct cards *cards = &broker->cards;
    int result = 0;

    card_list_done(&cards->list);
    cards->list = list;

    LIST_FOREACH(struct gpu, gpu, &broker->core.gpus, link)
        if (!gpu->removed && !card_list_find(&list, gpu->card.address)) {
            gpu->removed = true;
            EVENT(broker, "card.removed", .gpu = gpu, .detail = "it has left the bus");
            void_station(station_of(gpu));
        }

    for (size_t i = 0; i < list.n_cards; i++) {
        const struct card *card = &list.cards[i];
        struct station *station =
            first ? station_new(broker, card) : cards_recall(broker, card->address);

        int r = station ? update_station(station, card, error) : error_oom(error);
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
        struct gpu *gpu = core_find_gpu(&broker->core, event.address);
        if (gpu && event.unbound)
            void_station(station_of(gpu));
    }
    cards_rediscover(broker);
    return 0;
}

static bool all_is_well(const struct core *core) {
    LIST_FOREACH(struct gpu, gpu, &core->gpus, link)
        if (!gpu_is_present(gpu) || gpu->failing)
            return false;
    return !list_is_empty(&core->gpus);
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

    for (const struct card *card = list->cards; card < list->cards + list->n_cards; card++)
        log_info("%s is %s at %s%s%s", card->id, card->name, card->address,
                 card->scheduled ? "" : ", not scheduled: ",
                 card->scheduled ? "" : card->unscheduled_reason);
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
    LIST_FOREACH(struct gpu, gpu, &broker->core.gpus, link)
        gpu->reading_wanted = true;
    core_touch(&broker->core, NULL);
    (void)arm_timer(broker);
}

void cards_done(struct broker *broker) {
    struct cards *cards = &broker->cards;

    LIST_FOREACH(struct gpu, gpu, &broker->core.gpus, link)
        station_free(station_of(gpu));
    loop_drop(&cards->hotplug_source);
    loop_drop(&cards->timer);
    hotplug_free(cards->hotplug);
    background_call_free(cards->discovery);
    card_list_done(&cards->list);
}

/* NVML lets go of any device only with its last user, so NVIDIA's samplers stop together. */
static bool share_a_driver_handle(const struct gpu *a, const struct gpu *b) {
    return a == b || (a->card.vendor == VENDOR_NVIDIA && b->card.vendor == VENDOR_NVIDIA);
}

static bool is_retiring(const struct broker *broker, const struct gpu *gpu) {
    LIST_FOREACH(struct gpu, other, &broker->core.gpus, link)
        if (share_a_driver_handle(gpu, other) && station_of(other)->retiring)
            return true;
    return false;
}

bool cards_have_let_go(const struct broker *broker, const struct gpu *gpu) {
    return !station_of(gpu)->sampler && !is_retiring(broker, gpu);
}

void cards_sync(struct broker *broker) {
    struct core *core = &broker->core;

    LIST_FOREACH(struct gpu, gpu, &core->gpus, link)
        if (station_of(gpu)->sampler && !core_may_probe(core, gpu))
            station_retire_sampler(station_of(gpu));

    LIST_FOREACH(struct gpu, gpu, &core->gpus, link)
        if (is_retiring(broker, gpu))
            station_retire_sampler(station_of(gpu));
        else if (gpu->reading_wanted && core_may_probe(core, gpu))
            station_read(station_of(gpu));
}

bool cards_are_read(const struct broker *broker) {
    LIST_FOREACH(struct gpu, gpu, &broker->core.gpus, link)
        if (core_may_probe(&broker->core, gpu) && !gpu->failing && !gpu->reading.searched)
            return false;
    return true;
}
