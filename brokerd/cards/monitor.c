#include "brokerd/cards/monitor.h"

#include "brokerd/loop.h"
#include "common/array.h"
#include "common/text.h"
#include "probe/discover.h"

#define SENSORS_INTERVAL_USEC USEC_PER_SEC
/* Of a huge job, a reading looks through only the newest members. A search finds the others. */
#define MEMBERS_READ_MAX 128

struct card_monitor *card_monitor_new(struct monitor_setup *setup, const struct card *info) {
    struct card_monitor *monitor = malloc(sizeof(*monitor));
    if (!monitor)
        return NULL;

    *monitor = (struct card_monitor){.setup = setup, .lock_fd = -EBADF};
    card_init(&monitor->card, info);
    core_add_card(setup->core, &monitor->card);
    return monitor;
}

static void drop_thread(struct card_monitor *monitor) {
    loop_drop(&monitor->news);
    reader_thread_free(TAKE_PTR(monitor->thread));
    monitor->retiring = false;
}

void card_monitor_free(struct card_monitor *monitor) {
    drop_thread(monitor);
    (void)safe_close(monitor->lock_fd);
    card_done(&monitor->card);
    free(monitor);
}

static int on_news(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                   void *userdata) {
    struct card_monitor *monitor = userdata;
    struct monitor_setup *setup = monitor->setup;
    struct reader_thread_news news;

    reader_thread_take_news(monitor->thread, &news);
    /* A card that has left its driver has not failed. The next discovery retires its thread. */
    if (news.stamp && news.left_driver)
        setup->card_moved = true;
    else if (news.stamp && !monitor->retiring)
        setup->on_reading(setup->userdata, &monitor->card, news.stamp, &news.reading);
    reading_done(&news.reading);

    if (news.searched || news.stopped)
        monitor->card.reading_wanted = true;
    if (news.stopped) {
        drop_thread(monitor);
        /* The grant of a VFIO hold has waited for this. */
        LIST_FOREACH(struct lease, lease, &setup->core->granted, granted_link)
            core_touch(setup->core, lease);
    }
    return 0;
}

static int start_thread(struct card_monitor *monitor) {
    int r = reader_thread_new(monitor->setup->probe, &monitor->card.info, &monitor->thread);
    if (r >= 0)
        r = sd_event_add_io(monitor->setup->loop, &monitor->news, reader_thread_fd(monitor->thread),
                            EPOLLIN, on_news, monitor);
    if (r < 0)
        drop_thread(monitor);
    return r;
}

void card_monitor_retire_thread(struct card_monitor *monitor) {
    if (monitor->thread && !monitor->retiring) {
        monitor->retiring = true;
        reader_thread_stop(monitor->thread);
    }
}

/* The members of the card's leases are where new clients are likeliest, which spares a search. */
static struct read_request build_request(struct card_monitor *monitor) {
    const struct core *core = monitor->setup->core;
    struct process_id *processes = NULL;
    size_t n_processes = 0;
    bool urgent = monitor->card.unsettled_usec != 0;

    LIST_FOREACH(struct lease, lease, &core->granted, granted_link) {
        if (lease->card != &monitor->card)
            continue;

        urgent |= lease->state == LEASE_RELEASING;
        for (size_t i = 0; i < lease->n_members; i++)
            if (!lease->members[i].exited_stamp &&
                (lease->members[i].has_held || i + MEMBERS_READ_MAX >= lease->n_members))
                (void)ARRAY_APPEND(processes, n_processes, lease->members[i].id);
    }

    bool sensors = !urgent && core->now_usec - monitor->sensors_usec >= SENSORS_INTERVAL_USEC;
    if (sensors)
        monitor->sensors_usec = core->now_usec;
    return (struct read_request){processes, n_processes, sensors, monitor->card.search_wanted};
}

void card_monitor_read(struct card_monitor *monitor) {
    struct core *core = monitor->setup->core;
    struct core_card *card = &monitor->card;

    int r = monitor->thread ? 0 : start_thread(monitor);
    if (r < 0) {
        struct reading failed;

        reading_init(&failed);
        failed.result = error_set(&failed.error, r, "cannot start a thread to read it: %m");
        core_take_reading(core, card, core_begin_reading(core, card), &failed);
        return;
    }

    struct read_request request = build_request(monitor);
    reader_thread_request(monitor->thread, core_begin_reading(core, card), &request);
}
