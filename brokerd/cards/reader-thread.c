#include "brokerd/cards/reader-thread.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define JOIN_TIMEOUT_SEC 1

struct reader_thread {
    pthread_t id;
    struct probe probe;
    struct card card;
    struct card_reader *reader; /* the thread's alone */
    int news_fd;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t wanted;
    uint64_t stamp; /* of the request in hand, or 0 */
    struct read_request request;
    bool stop;
    struct reader_thread_news news;
};

static void unlock_and_announce(struct reader_thread *thread) {
    pthread_mutex_unlock(&thread->lock);
    (void)eventfd_write(thread->news_fd, 1);
}

static void take_reading(struct reader_thread *thread, uint64_t stamp,
                         const struct read_request *request) {
    struct reading reading;

    card_reader_read(thread->reader, request, &reading);
    free((void *)request->processes);
    bool left_driver =
        reading.result < 0 && probe_card_state(&thread->probe, &thread->card) != CARD_PRESENT;

    pthread_mutex_lock(&thread->lock);
    reading_done(&thread->news.reading);
    thread->news.reading = reading;
    thread->news.stamp = stamp;
    thread->news.left_driver = left_driver;
    unlock_and_announce(thread);
}

/* Returns false when it is time to stop. */
static bool work_once(struct reader_thread *thread) {
    pthread_mutex_lock(&thread->lock);
    while (!thread->stamp && !thread->stop && !card_reader_search_due(thread->reader))
        pthread_cond_wait(&thread->wanted, &thread->lock);
    bool stop = thread->stop;
    uint64_t stamp = TAKE_VALUE(thread->stamp, 0);
    struct read_request request = TAKE_VALUE(thread->request, (struct read_request){0});
    pthread_mutex_unlock(&thread->lock);

    if (stop)
        free((void *)request.processes);
    else if (stamp)
        take_reading(thread, stamp, &request);
    else if (card_reader_search(thread->reader)) {
        pthread_mutex_lock(&thread->lock);
        thread->news.searched = true;
        unlock_and_announce(thread);
    }
    return !stop;
}

static void *work(void *userdata) {
    struct reader_thread *thread = userdata;

    while (work_once(thread))
        ;
    thread->reader = card_reader_free(thread->reader);

    pthread_mutex_lock(&thread->lock);
    thread->news.stopped = true;
    unlock_and_announce(thread);
    return NULL;
}

static void destroy(struct reader_thread *thread) {
    card_reader_free(thread->reader);
    (void)safe_close(thread->news_fd);
    free((void *)thread->request.processes);
    reading_done(&thread->news.reading);
    free(thread);
}

int reader_thread_new(const struct probe *probe, const struct card *card,
                      struct reader_thread **ret) {
    struct reader_thread *thread = malloc(sizeof(*thread));
    if (!thread)
        return -ENOMEM;

    *thread = (struct reader_thread){
        .probe = *probe,
        .card = *card,
        .news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wanted = PTHREAD_COND_INITIALIZER,
    };
    int r = thread->news_fd < 0 ? negative_errno() : 0;
    reading_init(&thread->news.reading);
    if (r >= 0)
        r = card_reader_new(probe, card, &thread->reader);
    if (r >= 0)
        r = -pthread_create(&thread->id, NULL, work, thread);
    if (r < 0) {
        destroy(thread);
        return r;
    }

    *ret = thread;
    return 0;
}

void reader_thread_free(struct reader_thread *thread) {
    struct timespec deadline;

    if (!thread)
        return;

    reader_thread_stop(thread);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += JOIN_TIMEOUT_SEC;
    if (pthread_timedjoin_np(thread->id, NULL, &deadline) == 0)
        destroy(thread);
}

int reader_thread_fd(const struct reader_thread *thread) {
    return thread->news_fd;
}

void reader_thread_take_news(struct reader_thread *thread, struct reader_thread_news *ret) {
    eventfd_t count;

    (void)eventfd_read(thread->news_fd, &count);
    pthread_mutex_lock(&thread->lock);
    *ret = TAKE_VALUE(thread->news, (struct reader_thread_news){0});
    reading_init(&thread->news.reading);
    pthread_mutex_unlock(&thread->lock);
}

void reader_thread_request(struct reader_thread *thread, uint64_t stamp,
                           const struct read_request *request) {
    pthread_mutex_lock(&thread->lock);
    struct read_request replaced = TAKE_VALUE(thread->request, *request);
    thread->request.search |= replaced.search;
    thread->stamp = stamp;
    pthread_mutex_unlock(&thread->lock);

    pthread_cond_signal(&thread->wanted);
    free((void *)replaced.processes);
}

void reader_thread_stop(struct reader_thread *thread) {
    pthread_mutex_lock(&thread->lock);
    thread->stop = true;
    pthread_mutex_unlock(&thread->lock);
    pthread_cond_signal(&thread->wanted);
}
