#include "brokerd/background.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "brokerd/loop.h"

#define STALL_USEC (500 * USEC_PER_MSEC)
#define THREADS_MAX 32
#define SHUTDOWN_SEC 1

struct background {
    enum background_order order;
    int done_fd;
    sd_event_source *done_source, *stall_timer;
    bool stall_timer_set;
    uint64_t n_started_at_timer;

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t work_queued, thread_left;
    struct list queued, done;
    pthread_t current; /* only this thread takes new jobs */
    unsigned n_threads;
    uint64_t n_started;
    bool busy, stopping;
};

static struct background_job *pop(struct list *jobs) {
    if (list_is_empty(jobs))
        return NULL;

    struct background_job *job = CONTAINER_OF(jobs->next, struct background_job, link);
    list_remove(&job->link);
    return job;
}

static void run_job(struct background *background, struct background_job *job) {
    background->n_started++;
    background->busy = true;
    pthread_mutex_unlock(&background->lock);

    job->type->run(job);

    pthread_mutex_lock(&background->lock);
    list_insert_before(&background->done, &job->link);
    if (pthread_equal(background->current, pthread_self()))
        background->busy = false;
    pthread_mutex_unlock(&background->lock);

    (void)eventfd_write(background->done_fd, 1);
    pthread_mutex_lock(&background->lock);
}

static void *work(void *userdata) {
    struct background *background = userdata;

    pthread_mutex_lock(&background->lock);
    while (pthread_equal(background->current, pthread_self())) {
        struct background_job *job = pop(&background->queued);

        if (job)
            run_job(background, job);
        else if (background->stopping)
            break;
        else
            pthread_cond_wait(&background->work_queued, &background->lock);
    }
    background->n_threads--;
    pthread_cond_signal(&background->thread_left);
    pthread_mutex_unlock(&background->lock);
    return NULL;
}

/* Call with the lock held. */
static int start_thread(struct background *background) {
    pthread_t thread;

    int r = -pthread_create(&thread, NULL, work, background);
    if (r < 0)
        return r;

    (void)pthread_detach(thread);
    background->current = thread;
    background->busy = false;
    background->n_threads++;
    return 0;
}

static int on_done(_unused_ sd_event_source *source, int fd, _unused_ uint32_t events,
                   void *userdata) {
    struct background *background = userdata;
    eventfd_t count = 0;

    /* One job at a time, so that the broker takes a turn between them. */
    (void)eventfd_read(fd, &count);
    pthread_mutex_lock(&background->lock);
    struct background_job *job = pop(&background->done);
    pthread_mutex_unlock(&background->lock);

    if (job && job->type->finish)
        job->type->finish(job);
    if (job)
        job->type->free(job);
    return 0;
}

static int on_stall_timer(sd_event_source *source, _unused_ uint64_t usec, void *userdata) {
    struct background *background = userdata;

    pthread_mutex_lock(&background->lock);
    bool waiting = !list_is_empty(&background->queued);
    if (waiting && background->busy && background->n_started == background->n_started_at_timer &&
        background->n_threads < THREADS_MAX)
        (void)start_thread(background);
    background->n_started_at_timer = background->n_started;
    pthread_mutex_unlock(&background->lock);

    background->stall_timer_set = waiting;
    return loop_set_timer(sd_event_source_get_event(source), &background->stall_timer,
                          waiting ? now_usec(CLOCK_MONOTONIC) + STALL_USEC : USEC_INFINITY,
                          on_stall_timer, background);
}

void background_submit(struct background *background, struct background_job *job,
                       const struct background_job_type *type) {
    job->type = type;

    pthread_mutex_lock(&background->lock);
    bool must_wait = background->busy || !list_is_empty(&background->queued);
    uint64_t n_started = background->n_started;
    list_insert_before(&background->queued, &job->link);
    pthread_mutex_unlock(&background->lock);
    pthread_cond_signal(&background->work_queued);

    if (!must_wait || background->order == BACKGROUND_STRICT || background->stall_timer_set)
        return;
    background->n_started_at_timer = n_started;
    background->stall_timer_set =
        loop_set_timer(sd_event_source_get_event(background->done_source), &background->stall_timer,
                       now_usec(CLOCK_MONOTONIC) + STALL_USEC, on_stall_timer, background) >= 0;
}

int background_new(sd_event *loop, enum background_order order, struct background **ret) {
    struct background *background = malloc(sizeof(*background));
    if (!background)
        return -ENOMEM;

    *background = (struct background){
        .order = order,
        .done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work_queued = PTHREAD_COND_INITIALIZER,
        .thread_left = PTHREAD_COND_INITIALIZER,
    };
    list_init(&background->queued);
    list_init(&background->done);

    int r = background->done_fd < 0
                ? negative_errno()
                : sd_event_add_io(loop, &background->done_source, background->done_fd, EPOLLIN,
                                  on_done, background);
    if (r >= 0) {
        pthread_mutex_lock(&background->lock);
        r = start_thread(background);
        pthread_mutex_unlock(&background->lock);
    }
    if (r < 0) {
        background_free(background);
        return r;
    }

    *ret = background;
    return 0;
}

struct background *background_free(struct background *background) {
    struct timespec deadline;
    int r = 0;

    if (!background)
        return NULL;

    loop_drop(&background->done_source);
    loop_drop(&background->stall_timer);
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SHUTDOWN_SEC;

    pthread_mutex_lock(&background->lock);
    background->stopping = true;
    pthread_cond_signal(&background->work_queued);
    while (background->n_threads > 0 && r == 0)
        r = pthread_cond_timedwait(&background->thread_left, &background->lock, &deadline);
    for (struct background_job *job; (job = pop(&background->done) ?: pop(&background->queued));)
        job->type->free(job);
    bool abandoned = background->n_threads > 0;
    pthread_mutex_unlock(&background->lock);

    /* A thread that hangs keeps what it may still touch. The process is about to exit. */
    if (!abandoned) {
        (void)safe_close(background->done_fd);
        free(background);
    }
    return NULL;
}
