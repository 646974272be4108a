#include "brokerd/cards/reader-thread.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define JOIN_TIMEOUT_SEC 1

struct reader_thread {
    pthread_t thread;
    struct card_reader *reader; /* the thread's alone */
    int news_fd;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t wanted;
    uint64_t stamp; /* of the request in hand, or 0 */
    struct read_request request;
    bool stop;
    struct reader_thread_news news;
};

static void unlock_and_announce(struct reader_thread *reader_thread) {
    pthread_mutex_unlock(&reader_thread->lock);
    (void)eventfd_write(reader_thread->news_fd, 1);
}

static void take_reading(struct reader_thread *reader_thread, uint64_t stamp,
                         const struct read_request *request) {
    struct reading reading;

    card_reader_read(reader_thread->reader, request, &reading);
    free((void *)request->processes);

    pthread_mutex_lock(&reader_thread->lock);
    reading_done(&reader_thread->news.reading);
    reader_thread->news.reading = reading;
    reader_thread->news.stamp = stamp;
    unlock_and_announce(reader_thread);
}

/* Returns false when it is time to stop. */
static bool work_once(struct reader_thread *reader_thread) {
    pthread_mutex_lock(&reader_thread->lock);
    while (!reader_thread->stamp && !reader_thread->stop &&
           !card_reader_search_due(reader_thread->reader))
        pthread_cond_wait(&reader_thread->wanted, &reader_thread->lock);
    bool stop = reader_thread->stop;
    uint64_t stamp = TAKE_VALUE(reader_thread->stamp, 0);
    struct read_request request = TAKE_VALUE(reader_thread->request, (struct read_request){0});
    pthread_mutex_unlock(&reader_thread->lock);

    if (stop)
        free((void *)request.processes);
    else if (stamp)
        take_reading(reader_thread, stamp, &request);
    else if (card_reader_search(reader_thread->reader)) {
        pthread_mutex_lock(&reader_thread->lock);
        reader_thread->news.searched = true;
        unlock_and_announce(reader_thread);
    }
    return !stop;
}

static void *work(void *userdata) {
    struct reader_thread *reader_thread = userdata;

    while (work_once(reader_thread))
        ;
    reader_thread->reader = card_reader_free(reader_thread->reader);

    pthread_mutex_lock(&reader_thread->lock);
    reader_thread->news.stopped = true;
    unlock_and_announce(reader_thread);
    return NULL;
}

static void destroy(struct reader_thread *reader_thread) {
    card_reader_free(reader_thread->reader);
    (void)safe_close(reader_thread->news_fd);
    free((void *)reader_thread->request.processes);
    reading_done(&reader_thread->news.reading);
    free(reader_thread);
}

int reader_thread_new(const struct probe *probe, const struct card *info,
                      struct reader_thread **ret) {
    struct reader_thread *reader_thread = malloc(sizeof(*reader_thread));
    if (!reader_thread)
        return -ENOMEM;

    *reader_thread = (struct reader_thread){
        .news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wanted = PTHREAD_COND_INITIALIZER,
    };
    int r = reader_thread->news_fd < 0 ? negative_errno() : 0;
    reading_init(&reader_thread->news.reading);
    if (r >= 0)
        r = card_reader_new(probe, info, &reader_thread->reader);
    if (r >= 0)
        r = -pthread_create(&reader_thread->thread, NULL, work, reader_thread);
    if (r < 0) {
        destroy(reader_thread);
        return r;
    }

    *ret = reader_thread;
    return 0;
}

void reader_thread_free(struct reader_thread *reader_thread) {
    struct timespec deadline;

    if (!reader_thread)
        return;

    reader_thread_stop(reader_thread);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += JOIN_TIMEOUT_SEC;
    if (pthread_timedjoin_np(reader_thread->thread, NULL, &deadline) == 0)
        destroy(reader_thread);
}

int reader_thread_fd(const struct reader_thread *reader_thread) {
    return reader_thread->news_fd;
}

void reader_thread_take_news(struct reader_thread *reader_thread, struct reader_thread_news *ret) {
    eventfd_t count;

    (void)eventfd_read(reader_thread->news_fd, &count);
    pthread_mutex_lock(&reader_thread->lock);
    *ret = TAKE_VALUE(reader_thread->news, (struct reader_thread_news){0});
    reading_init(&reader_thread->news.reading);
    pthread_mutex_unlock(&reader_thread->lock);
}

void reader_thread_request(struct reader_thread *reader_thread, uint64_t stamp,
                           const struct read_request *request) {
    pthread_mutex_lock(&reader_thread->lock);
    struct read_request replaced = TAKE_VALUE(reader_thread->request, *request);
    reader_thread->request.search |= replaced.search;
    reader_thread->stamp = stamp;
    pthread_mutex_unlock(&reader_thread->lock);

    pthread_cond_signal(&reader_thread->wanted);
    free((void *)replaced.processes);
}

void reader_thread_stop(struct reader_thread *reader_thread) {
    pthread_mutex_lock(&reader_thread->lock);
    reader_thread->stop = true;
    pthread_mutex_unlock(&reader_thread->lock);
    pthread_cond_signal(&reader_thread->wanted);
}
