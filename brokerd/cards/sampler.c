#include "brokerd/cards/sampler.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define JOIN_TIMEOUT_SEC 1

struct sampler {
    pthread_t thread;
    struct card_reader *reader; /* the thread's alone */
    int news_fd;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t wanted;
    uint64_t stamp; /* of the request in hand, or 0 */
    struct read_request request;
    bool stop;
    struct sampler_news news;
};

static void unlock_and_announce(struct sampler *sampler) {
    pthread_mutex_unlock(&sampler->lock);
    (void)eventfd_write(sampler->news_fd, 1);
}

static void take_reading(struct sampler *sampler, uint64_t stamp,
                         const struct read_request *request) {
    struct reading reading;

    card_reader_read(sampler->reader, request, &reading);
    free((void *)request->processes);

    pthread_mutex_lock(&sampler->lock);
    reading_done(&sampler->news.reading);
    sampler->news.reading = reading;
    sampler->news.stamp = stamp;
    unlock_and_announce(sampler);
}

/* Returns false when it is time to stop. */
static bool work_once(struct sampler *sampler) {
    pthread_mutex_lock(&sampler->lock);
    while (!sampler->stamp && !sampler->stop && !card_reader_search_due(sampler->reader))
        pthread_cond_wait(&sampler->wanted, &sampler->lock);
    bool stop = sampler->stop;
    uint64_t stamp = TAKE_VALUE(sampler->stamp, 0);
    struct read_request request = TAKE_VALUE(sampler->request, (struct read_request){0});
    pthread_mutex_unlock(&sampler->lock);

    if (stop)
        free((void *)request.processes);
    else if (stamp)
        take_reading(sampler, stamp, &request);
    else if (card_reader_search(sampler->reader)) {
        pthread_mutex_lock(&sampler->lock);
        sampler->news.searched = true;
        unlock_and_announce(sampler);
    }
    return !stop;
}

static void *work(void *userdata) {
    struct sampler *sampler = userdata;

    while (work_once(sampler))
        ;
    sampler->reader = card_reader_free(sampler->reader);

    pthread_mutex_lock(&sampler->lock);
    sampler->news.stopped = true;
    unlock_and_announce(sampler);
    return NULL;
}

static void destroy(struct sampler *sampler) {
    card_reader_free(sampler->reader);
    (void)safe_close(sampler->news_fd);
    free((void *)sampler->request.processes);
    reading_done(&sampler->news.reading);
    free(sampler);
}

int sampler_new(const struct probe *probe, const struct card *card, struct sampler **ret) {
    struct sampler *sampler = malloc(sizeof(*sampler));
    if (!sampler)
        return -ENOMEM;

    *sampler = (struct sampler){
        .news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wanted = PTHREAD_COND_INITIALIZER,
    };
    int r = sampler->news_fd < 0 ? negative_errno() : 0;
    reading_init(&sampler->news.reading);
    if (r >= 0)
        r = card_reader_new(probe, card, &sampler->reader);
    if (r >= 0)
        r = -pthread_create(&sampler->thread, NULL, work, sampler);
    if (r < 0) {
        destroy(sampler);
        return r;
    }

    *ret = sampler;
    return 0;
}

void sampler_free(struct sampler *sampler) {
    struct timespec deadline;

    if (!sampler)
        return;

    sampler_stop(sampler);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += JOIN_TIMEOUT_SEC;
    if (pthread_timedjoin_np(sampler->thread, NULL, &deadline) == 0)
        destroy(sampler);
}

int sampler_fd(const struct sampler *sampler) {
    return sampler->news_fd;
}

void sampler_take_news(struct sampler *sampler, struct sampler_news *ret) {
    eventfd_t count;

    (void)eventfd_read(sampler->news_fd, &count);
    pthread_mutex_lock(&sampler->lock);
    *ret = TAKE_VALUE(sampler->news, (struct sampler_news){0});
    reading_init(&sampler->news.reading);
    pthread_mutex_unlock(&sampler->lock);
}

void sampler_request(struct sampler *sampler, uint64_t stamp, const struct read_request *request) {
    pthread_mutex_lock(&sampler->lock);
    struct read_request replaced = TAKE_VALUE(sampler->request, *request);
    sampler->request.search |= replaced.search;
    sampler->stamp = stamp;
    pthread_mutex_unlock(&sampler->lock);

    pthread_cond_signal(&sampler->wanted);
    free((void *)replaced.processes);
}

void sampler_stop(struct sampler *sampler) {
    pthread_mutex_lock(&sampler->lock);
    sampler->stop = true;
    pthread_mutex_unlock(&sampler->lock);
    pthread_cond_signal(&sampler->wanted);
}
