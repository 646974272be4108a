#include "brokerd/cards/monitor.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "brokerd/broker.h"
#include "brokerd/cards/reader-thread.h"
#include "brokerd/leases/members.h"
#include "brokerd/loop.h"
#include "common/array.h"
#include "common/text.h"
#include "probe/discover.h"

#define SENSORS_INTERVAL_USEC USEC_PER_SEC

struct card_monitor *card_monitor_new(struct broker *broker, const struct card *info) {
    struct card_monitor *card_monitor = malloc(sizeof(*card_monitor));
    if (!card_monitor)
        return NULL;

    *card_monitor = (struct card_monitor){.broker = broker, .lock_fd = -EBADF};
    card_init(&card_monitor->card, info);
    core_add_card(&broker->core, &card_monitor->card);
    return card_monitor;
}

static void drop_reader_thread(struct card_monitor *card_monitor) {
    loop_drop(&card_monitor->news);
    reader_thread_free(TAKE_PTR(card_monitor->reader_thread));
    card_monitor->retiring = false;
}

void card_monitor_free(struct card_monitor *card_monitor) {
    drop_reader_thread(card_monitor);
    (void)safe_close(card_monitor->lock_fd);
    card_done(&card_monitor->card);
    free(card_monitor);
}

/* The lock is a name in the abstract socket namespace: it needs no directory that all users can
 * write to, and it goes when its process does. A sysroot's cards are not the host's. */
int card_monitor_lock(struct card_monitor *card_monitor, struct error *error) {
    const char *sysroot = card_monitor->broker->cards.probe.sysroot.path;
    const struct card *info = &card_monitor->card.info;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat root = {0};

    if (card_monitor->lock_fd >= 0 || card_monitor->broker->config->nested)
        return 0;
    if (!isempty(sysroot) && stat(sysroot, &root) < 0)
        return error_set(error, errno, "%s: %m", sysroot);

    int size = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "berth/%jx:%jx/%s",
                        (uintmax_t)root.st_dev, (uintmax_t)root.st_ino, info->address);
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address,
                        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size)) == 0) {
        card_monitor->lock_fd = TAKE_FD(fd);
        return 0;
    }

    if (errno != EADDRINUSE)
        return error_set(error, errno, "cannot lock %s: %m", info->id);
    return error_set(error, EBUSY,
                     "another berthd already schedules %s (%s); use that one, or give this one "
                     "other cards with --gpu",
                     info->id, info->address);
}

static int on_news(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                   void *userdata) {
    struct card_monitor *card_monitor = userdata;
    struct core *core = &card_monitor->broker->core;
    struct core_card *card = &card_monitor->card;
    struct reader_thread_news news;

    reader_thread_take_news(card_monitor->reader_thread, &news);
    /* A card that has left its driver has not failed, and discovery retires its sampler. */
    if (news.stamp && news.reading.result < 0 &&
        probe_card_state(&card_monitor->broker->cards.probe, &card->info) != CARD_PRESENT)
        cards_rediscover(card_monitor->broker);
    if (news.stamp && !card_monitor->retiring) {
        members_check_reading(card_monitor->broker, card, &news.reading);
        core_take_reading(core, card, news.stamp, &news.reading);
    }
    reading_done(&news.reading);

    if (news.searched || news.stopped)
        card->reading_wanted = true;
    if (news.stopped) {
        drop_reader_thread(card_monitor);
        /* A VFIO hold is announced only now. */
        LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
            core_touch(core, lease);
    }
    return 0;
}

static int start_reader_thread(struct card_monitor *card_monitor) {
    struct broker *broker = card_monitor->broker;

    int r = reader_thread_new(&broker->cards.probe, &card_monitor->card.info,
                              &card_monitor->reader_thread);
    if (r >= 0)
        r = sd_event_add_io(broker->loop, &card_monitor->news,
                            reader_thread_fd(card_monitor->reader_thread), EPOLLIN, on_news,
                            card_monitor);
    if (r < 0)
        drop_reader_thread(card_monitor);
    return r;
}

void card_monitor_retire_reader_thread(struct card_monitor *card_monitor) {
    if (card_monitor->reader_thread && !card_monitor->retiring) {
        card_monitor->retiring = true;
        reader_thread_stop(card_monitor->reader_thread);
    }
}

/* The members of the card's leases are where new clients are likeliest, which spares a search. */
static struct read_request build_request(struct card_monitor *card_monitor) {
    struct broker *broker = card_monitor->broker;
    struct process_id *processes = NULL;
    size_t n_processes = 0;
    bool urgent = card_monitor->card.unsettled_usec != 0;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link) {
        if (lease->card != &card_monitor->card)
            continue;

        members_refresh(broker_lease_of(lease));
        urgent |= lease->state == LEASE_RELEASING;
        for (size_t i = 0; i < lease->n_members; i++)
            if (!lease->members[i].exited_stamp)
                (void)ARRAY_APPEND(processes, n_processes, lease->members[i].id);
    }

    bool sensors =
        !urgent && broker_now(broker) - card_monitor->sensors_usec >= SENSORS_INTERVAL_USEC;
    if (sensors)
        card_monitor->sensors_usec = broker_now(broker);
    return (struct read_request){processes, n_processes, sensors, card_monitor->card.search_wanted};
}

void card_monitor_read(struct card_monitor *card_monitor) {
    struct core *core = &card_monitor->broker->core;
    struct core_card *card = &card_monitor->card;

    int r = card_monitor->reader_thread ? 0 : start_reader_thread(card_monitor);
    if (r < 0) {
        struct reading failed;

        reading_init(&failed);
        failed.result = error_set(&failed.error, r, "cannot start a thread to read it: %m");
        core_take_reading(core, card, core_begin_reading(core, card), &failed);
        return;
    }

    struct read_request request = build_request(card_monitor);
    reader_thread_request(card_monitor->reader_thread, core_begin_reading(core, card), &request);
}
