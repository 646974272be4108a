#include "inference/device/watchdog.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "common/text.h"
#include "common/units.h"

/* The longest wait on a healthy GPU is for one batch of a long prompt, with a large model on a
 * small APU. */
#define TIMEOUT_DEFAULT_USEC (2 * USEC_PER_MINUTE)
/* The watchdog counts its looks instead of measuring time, so that a process which was stopped and
 * continued does not seem to have hung. */
#define LOOKS_PER_TIMEOUT 4

struct watchdog {
    usec_t timeout_usec;
    void (*on_hang)(const char *reason, void *userdata);
    void *userdata;
    atomic_ulong n_entered, n_left;

    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t stop_requested;
    bool stopping;
};

/* Returns false once it is time to stop. */
static bool sleep_until_next_look(struct watchdog *watchdog) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + watchdog->timeout_usec / LOOKS_PER_TIMEOUT;
    struct timespec deadline = {
        .tv_sec = (time_t)(deadline_usec / USEC_PER_SEC),
        .tv_nsec = (long)(deadline_usec % USEC_PER_SEC * 1000),
    };
    bool stopping;

    pthread_mutex_lock(&watchdog->mutex);
    while (!watchdog->stopping &&
           pthread_cond_clockwait(&watchdog->stop_requested, &watchdog->mutex, CLOCK_MONOTONIC,
                                  &deadline) == 0)
        ;
    stopping = watchdog->stopping;
    pthread_mutex_unlock(&watchdog->mutex);
    return !stopping;
}

static void *watch(void *userdata) {
    struct watchdog *watchdog = userdata;
    unsigned long n_left_before = 0;
    unsigned n_looks_stuck = 0;
    struct error error;

    while (n_looks_stuck <= LOOKS_PER_TIMEOUT) {
        if (!sleep_until_next_look(watchdog))
            return NULL;

        unsigned long n_left = watchdog->n_left;
        if (n_left != n_left_before)
            n_looks_stuck = 0;
        if (watchdog->n_entered != n_left)
            n_looks_stuck++;
        n_left_before = n_left;
    }

    error_format(&error, ETIMEDOUT, "the GPU hung: no answer for %s (BERTH_GPU_TIMEOUT)",
                 FORMAT_DURATION(watchdog->timeout_usec));
    if (watchdog->on_hang)
        watchdog->on_hang(error.message, watchdog->userdata);
    else
        log_error("%s", error.message);
    return NULL;
}

/* The thread blocks every signal, so that it never receives one that the program means to handle.
 */
static int start_thread(struct watchdog *watchdog) {
    sigset_t all, saved;
    int r;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    r = pthread_create(&watchdog->thread, NULL, watch, watchdog);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return -r;
}

int watchdog_new(void (*on_hang)(const char *reason, void *userdata), void *userdata,
                 struct watchdog **ret, struct error *error) {
    const char *setting = getenv("BERTH_GPU_TIMEOUT");
    _cleanup_free_ struct watchdog *watchdog = NULL;
    usec_t timeout_usec = TIMEOUT_DEFAULT_USEC;
    int r;

    if (!isempty(setting) && (parse_duration(setting, &timeout_usec) < 0 || timeout_usec == 0))
        return error_set(error, EINVAL,
                         "BERTH_GPU_TIMEOUT=%s is not a duration such as 30s, 5m or forever",
                         setting);

    watchdog = malloc(sizeof(*watchdog));
    if (!watchdog)
        return error_oom(error);
    *watchdog = (struct watchdog){
        .timeout_usec = timeout_usec,
        .on_hang = on_hang,
        .userdata = userdata,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .stop_requested = PTHREAD_COND_INITIALIZER,
    };

    r = start_thread(watchdog);
    if (r < 0)
        return error_set(error, r, "cannot start a thread: %m");
    *ret = TAKE_PTR(watchdog);
    return 0;
}

void watchdog_free(struct watchdog *watchdog) {
    if (!watchdog)
        return;

    pthread_mutex_lock(&watchdog->mutex);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->stop_requested);
    pthread_mutex_unlock(&watchdog->mutex);
    pthread_join(watchdog->thread, NULL);
    free(watchdog);
}

void watchdog_enter(struct watchdog *watchdog) {
    watchdog->n_entered++;
}

void watchdog_leave(struct watchdog *watchdog) {
    watchdog->n_left++;
}
