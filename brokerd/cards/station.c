#include "brokerd/cards/station.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "brokerd/broker.h"
#include "brokerd/cards/sampler.h"
#include "brokerd/leases/members.h"
#include "brokerd/loop.h"
#include "common/array.h"
#include "common/text.h"
#include "probe/discover.h"

#define SENSORS_INTERVAL_USEC USEC_PER_SEC

struct station *station_new(struct broker *broker, const struct card *card) {
    struct station *station = malloc(sizeof(*station));
    if (!station)
        return NULL;

    *station = (struct station){.broker = broker, .lock_fd = -EBADF};
    gpu_init(&station->gpu, card);
    core_add_gpu(&broker->core, &station->gpu);
    return station;
}

static void drop_sampler(struct station *station) {
    loop_drop(&station->news);
    sampler_free(TAKE_PTR(station->sampler));
    station->retiring = false;
}

void station_free(struct station *station) {
    drop_sampler(station);
    (void)safe_close(station->lock_fd);
    gpu_done(&station->gpu);
    free(station);
}

/* The lock is a name in the abstract socket namespace: it needs no directory that all users can
 * write to, and it goes when its process does. A sysroot's cards are not the host's. */
int station_lock(struct station *station, struct error *error) {
    const char *sysroot = station->broker->cards.probe.sysroot.path;
    const struct card *card = &station->gpu.card;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat root = {0};

    if (station->lock_fd >= 0 || station->broker->config->nested)
        return 0;
    if (!isempty(sysroot) && stat(sysroot, &root) < 0)
        return error_set(error, errno, "%s: %m", sysroot);

    int size = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "berth/%jx:%jx/%s",
                        (uintmax_t)root.st_dev, (uintmax_t)root.st_ino, card->address);
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address,
                        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size)) == 0) {
        station->lock_fd = TAKE_FD(fd);
        return 0;
    }

    if (errno != EADDRINUSE)
        return error_set(error, errno, "cannot lock %s: %m", card->id);
    return error_set(error, EBUSY,
                     "another berthd already schedules %s (%s); use that one, or give this one "
                     "other cards with --gpu",
                     card->id, card->address);
}

static int on_news(_unused_ sd_event_source *source, _unused_ int fd, _unused_ uint32_t events,
                   void *userdata) {
    struct station *station = userdata;
    struct core *core = &station->broker->core;
    struct gpu *gpu = &station->gpu;
    struct sampler_news news;

    sampler_take_news(station->sampler, &news);
    /* A card that has left its driver has not failed, and discovery retires its sampler. */
    if (news.stamp && news.reading.result < 0 &&
        probe_card_state(&station->broker->cards.probe, &gpu->card) != CARD_PRESENT)
        cards_rediscover(station->broker);
    if (news.stamp && !station->retiring) {
        members_check_reading(station->broker, gpu, &news.reading);
        core_take_reading(core, gpu, news.stamp, &news.reading);
    }
    reading_done(&news.reading);

    if (news.searched || news.stopped)
        gpu->reading_wanted = true;
    if (news.stopped) {
        drop_sampler(station);
        /* A VFIO hold is announced only now. */
        LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
            core_touch(core, lease);
    }
    return 0;
}

static int start_sampler(struct station *station) {
    struct broker *broker = station->broker;

    int r = sampler_new(&broker->cards.probe, &station->gpu.card, &station->sampler);
    if (r >= 0)
        r = sd_event_add_io(broker->loop, &station->news, sampler_fd(station->sampler), EPOLLIN,
                            on_news, station);
    if (r < 0)
        drop_sampler(station);
    return r;
}

void station_retire_sampler(struct station *station) {
    if (station->sampler && !station->retiring) {
        station->retiring = true;
        sampler_stop(station->sampler);
    }
}

/* The members of the card's leases are where new clients are likeliest, which spares a search. */
static struct read_request build_request(struct station *station) {
    struct broker *broker = station->broker;
    struct process_id *processes = NULL;
    size_t n_processes = 0;
    bool urgent = station->gpu.unsettled_usec != 0;

    LIST_FOREACH(struct lease, lease, &broker->core.granted, granted_link) {
        if (lease->gpu != &station->gpu)
            continue;

        members_refresh(tenant_of(lease));
        urgent |= lease->state == LEASE_RELEASING;
        for (size_t i = 0; i < lease->n_members; i++)
            if (!lease->members[i].exited_stamp)
                (void)ARRAY_APPEND(processes, n_processes, lease->members[i].id);
    }

    bool sensors = !urgent && broker_now(broker) - station->sensors_usec >= SENSORS_INTERVAL_USEC;
    if (sensors)
        station->sensors_usec = broker_now(broker);
    return (struct read_request){processes, n_processes, sensors, station->gpu.search_wanted};
}

void station_read(struct station *station) {
    struct core *core = &station->broker->core;
    struct gpu *gpu = &station->gpu;

    int r = station->sampler ? 0 : start_sampler(station);
    if (r < 0) {
        struct reading failed;

        reading_init(&failed);
        failed.result = error_set(&failed.error, r, "cannot start a thread to read it: %m");
        core_take_reading(core, gpu, core_begin_reading(core, gpu), &failed);
        return;
    }

    struct read_request request = build_request(station);
    sampler_request(station->sampler, core_begin_reading(core, gpu), &request);
}
