#include "inference/cpu/pool.h"

#include <assert.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "common/fileio.h"
#include "common/units.h"

/* Longer than the gap between two operations and about the cost of sleeping and being woken, so
 * spinning in vain at most doubles that cost. */
#define SPIN_USEC 50

/* A number to wait on, alone in its cache line. */
struct counter {
    _Alignas(64) atomic_int value;
    atomic_int n_sleepers;
};

/* A job's items are cut into one part for each thread. */
struct part {
    _Alignas(64) atomic_int unclaimed; /* items, at the part's end */
};

struct pool {
    struct counter round;    /* changes with each job; negative tells the threads to end */
    struct counter finished; /* 0 while a job runs */
    _Alignas(64) atomic_int unfinished;
    struct part parts[POOL_THREADS_MAX];

    /* Read only by a thread that holds a claim, and so cannot change under it. */
    pool_task *task;
    const void *job;
    size_t n_items;

    unsigned n_threads, n_started;
    atomic_uint last_part_given;
    pthread_t threads[POOL_THREADS_MAX];
};

static void counter_set(struct counter *counter, int value) {
    counter->value = value;
    if (counter->n_sleepers > 0)
        (void)syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Returns whether the counter changed in time. */
static bool counter_spin_while(struct counter *counter, int value) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + SPIN_USEC;

    while (counter->value == value && now_usec(CLOCK_MONOTONIC) < deadline_usec)
        relax();
    return counter->value != value;
}

static void counter_sleep_while(struct counter *counter, int value) {
    while (counter->value == value) {
        counter->n_sleepers++;
        (void)syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, value, NULL);
        counter->n_sleepers--;
    }
}

static size_t part_begin(const struct pool *pool, unsigned part) {
    return pool->n_items * part / pool->n_threads;
}

/* Ranges start long and shrink, so that the threads end together. Returns how many items it did. */
static int work_on_part(struct pool *pool, unsigned part) {
    atomic_int *unclaimed = &pool->parts[part].unclaimed;
    int left = *unclaimed, n_done = 0;

    while (left > 0) {
        int count = MAX(1, left / 2);

        if (!atomic_compare_exchange_weak(unclaimed, &left, left - count))
            continue;
        size_t begin = part_begin(pool, part + 1) - (size_t)left;
        pool->task(pool->job, begin, begin + (size_t)count);
        n_done += count;
        left = *unclaimed;
    }
    return n_done;
}

/* A thread starts with its own part, where each range follows on from the last, so the weights
 * that it has fetched ahead are the ones that it needs. Then it helps with the others.
 * Returns whether it found any work. */
static bool pool_work(struct pool *pool, unsigned own_part) {
    bool found = false;

    for (unsigned i = 0; i < pool->n_threads; i++) {
        int n_done = work_on_part(pool, (own_part + i) % pool->n_threads);

        if (n_done > 0 && atomic_fetch_sub(&pool->unfinished, n_done) == n_done)
            counter_set(&pool->finished, 1);
        found = found || n_done > 0;
    }
    return found;
}

static void *pool_thread(void *userdata) {
    struct pool *pool = userdata;
    unsigned own_part = ++pool->last_part_given;
    bool slept = false;

    /* With no core free, waking must not push out a thread that is part-way through a range. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    for (int round; (round = pool->round.value) >= 0;) {
        /* A thread that woke too late for any work is short of a core, so it does not spin. */
        bool spins = pool_work(pool, own_part) || !slept;

        slept = !spins || !counter_spin_while(&pool->round, round);
        counter_sleep_while(&pool->round, round);
    }
    return NULL;
}

void pool_run(struct pool *pool, pool_task *task, const void *job, size_t n_items) {
    assert(n_items <= INT_MAX);
    if (n_items <= 1 || pool->n_threads == 1) {
        task(job, 0, n_items);
        return;
    }
    pool->task = task;
    pool->job = job;
    pool->n_items = n_items;
    pool->unfinished = (int)n_items;
    pool->finished.value = 0;
    for (unsigned part = 0; part < pool->n_threads; part++)
        atomic_store_explicit(&pool->parts[part].unclaimed,
                              (int)(part_begin(pool, part + 1) - part_begin(pool, part)),
                              memory_order_release);
    counter_set(&pool->round, (pool->round.value + 1) % INT_MAX);
    (void)pool_work(pool, 0);
    if (!counter_spin_while(&pool->finished, 0))
        counter_sleep_while(&pool->finished, 0);
}

static int pool_start(struct pool *pool) {
    sigset_t blocked, saved;
    int r = 0;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS); /* a fault with its signal blocked skips the handler */
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    while (r == 0 && pool->n_started + 1 < pool->n_threads) {
        r = pthread_create(&pool->threads[pool->n_started], NULL, pool_thread, pool);
        pool->n_started += r == 0;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return -r;
}

int pool_new(unsigned n_threads, struct pool **ret) {
    _cleanup_(pool_freep) struct pool *pool = aligned_alloc(_Alignof(struct pool), sizeof(*pool));
    int r;

    assert(n_threads >= 1 && n_threads <= POOL_THREADS_MAX);
    if (!pool)
        return -ENOMEM;
    *pool = (struct pool){.n_threads = n_threads};
    r = pool_start(pool);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(pool);
    return 0;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    counter_set(&pool->round, -1);
    for (unsigned i = 0; i < pool->n_started; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}

/* The lowest-numbered processor on the same core. */
static unsigned long first_sibling(unsigned processor) {
    char path[96], list[256];

    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
             processor);
    return read_attribute(AT_FDCWD, path, list, sizeof(list)) > 0 ? strtoul(list, NULL, 10)
                                                                  : processor;
}

unsigned pool_default_threads(void) {
    cpu_set_t allowed, cores;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return 1;
    CPU_ZERO(&cores);
    for (unsigned processor = 0; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed))
            CPU_SET(first_sibling(processor), &cores);
    return MIN(MAX(CPU_COUNT(&cores), 1), POOL_THREADS_MAX);
}
