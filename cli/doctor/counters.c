/* Allocates with each of the runtime's calls, and records which counter moves and how soon it
 * returns. Berth's accounting rests on what the driver's source says of that. */
#include "cli/doctor/doctor.h"
#include "common/fileio.h"
#include "common/text.h"
#include "probe/sys/process.h"

/* The broker's own default grace. */
#define RETURN_TIMEOUT_USEC (30 * USEC_PER_SEC)
#define IDLE_TIMEOUT_USEC (2 * USEC_PER_SEC)
#define POLL_USEC USEC_PER_MSEC
#define NOISE_BYTES (TRIAL_BYTES / 4)

static const char *const counter_names[] = {
    [COUNTER_VRAM] = "VRAM",
    [COUNTER_GTT] = "GTT",
    [COUNTER_PINNED] = "preemptible",
    [COUNTER_PROCESS] = "process RAM",
};

struct trial {
    const char *title;
    const char *alloc;
    const char *flag;      /* for `berth-worker allocate`, or NULL */
    enum counter expected; /* N_COUNTERS for the pool that the probe says HIP uses */
};

struct outcome {
    char call[32];
    struct counters before, opened, allocated;
    usec_t exit_usec, return_usec; /* from the cue to exit; the second may be USEC_INFINITY */
};

struct counters counters_read(const struct doctor_target *target, pid_t pid) {
    _cleanup_(reading_done) struct reading reading;
    uint64_t pinned_bytes = BYTES_UNKNOWN;
    char path[PATH_MAX + 96];

    card_reader_read(target->reader, &(struct read_request){0}, &reading);
    (void)snprintf(path, sizeof(path), "%s/sys/bus/pci/devices/%s/mem_info_preempt_used",
                   target->doctor->probe.sysroot.path, target->card->address);
    (void)read_attribute_u64(AT_FDCWD, path, &pinned_bytes);

    return (struct counters){{
        [COUNTER_VRAM] = reading.pools[POOL_VRAM].used_bytes,
        [COUNTER_GTT] = reading.pools[POOL_GTT].used_bytes,
        [COUNTER_PINNED] = pinned_bytes,
        [COUNTER_PROCESS] = pid > 0 ? process_host_bytes(pid) : 0,
    }};
}

static bool counters_are_within(struct counters before, struct counters now, uint64_t slack_bytes) {
    for (size_t i = 0; i < N_COUNTERS; i++)
        if (now.bytes[i] > saturating_add(before.bytes[i], slack_bytes))
            return false;
    return true;
}

bool counters_are_back(struct counters before, struct counters now) {
    return counters_are_within(before, now, NOISE_BYTES);
}

/* Memory that is still coming back from the self-test would hide part of a trial's. The wait is
 * short, because on a desktop the counters may never return exactly. */
static void await_idle(const struct doctor_target *target, struct counters idle) {
    usec_t deadline_usec = now_usec(CLOCK_MONOTONIC) + IDLE_TIMEOUT_USEC;

    while (!counters_are_within(idle, counters_read(target, 0), MIB) &&
           now_usec(CLOCK_MONOTONIC) < deadline_usec)
        (void)usleep(POLL_USEC);
}

static uint64_t rise(const struct outcome *outcome, enum counter counter) {
    uint64_t after = outcome->allocated.bytes[counter];

    return after == BYTES_UNKNOWN ? 0 : saturating_sub(after, outcome->opened.bytes[counter]);
}

static usec_t await_return(const struct doctor_target *target, struct counters before,
                           usec_t since_usec) {
    while (!counters_are_back(before, counters_read(target, 0))) {
        if (now_usec(CLOCK_MONOTONIC) - since_usec > RETURN_TIMEOUT_USEC)
            return USEC_INFINITY;
        (void)usleep(POLL_USEC);
    }
    return now_usec(CLOCK_MONOTONIC) - since_usec;
}

static int run_trial(const struct doctor_target *target, const struct trial *trial,
                     struct outcome *ret, struct error *error) {
    const char *argv[] = {
        target->doctor->worker, "allocate", "--size-mib", TRIAL_MIB_TEXT, "--device",
        target->device,         "--alloc",  trial->alloc, trial->flag,    NULL,
    };
    _cleanup_child_ struct subprocess child = SUBPROCESS_INIT;
    usec_t cue_usec;
    int r;

    ret->before = counters_read(target, 0);
    r = child_start(&child, argv, error)
            ?: child_read_line(&child, ret->call, sizeof(ret->call), error);
    if (r < 0)
        return r;
    ret->opened = counters_read(target, child.pid);

    child_cue(&child);
    r = child_read_line(&child, ret->call, sizeof(ret->call), error);
    if (r < 0)
        return r;
    ret->allocated = counters_read(target, child.pid);

    cue_usec = now_usec(CLOCK_MONOTONIC);
    if (child_finish(&child, error) != 0)
        return error_set(error, EIO, "at exit, %s", error->message);
    ret->exit_usec = now_usec(CLOCK_MONOTONIC) - cue_usec;
    ret->return_usec = await_return(target, ret->before, cue_usec);
    return 0;
}

static enum counter expected_counter(const struct doctor_target *target,
                                     const struct trial *trial) {
    _cleanup_(reading_done) struct reading reading;

    card_reader_read(target->reader, &(struct read_request){0}, &reading);
    if (trial->expected != N_COUNTERS)
        return trial->expected;
    return reading.hip_pool == POOL_GTT ? COUNTER_GTT : COUNTER_VRAM;
}

static void report_trial(const struct doctor_target *target, const struct trial *trial,
                         const struct outcome *outcome) {
    enum counter expected = expected_counter(target, trial);
    _cleanup_buffer_ struct buffer text = {0};
    enum verdict verdict = VERDICT_OK;

    buffer_printf(&text, "%s of %s moved", outcome->call, FORMAT_BYTES(TRIAL_BYTES));
    size_t size_unmoved = text.size;
    for (enum counter counter = 0; counter < N_COUNTERS; counter++)
        if (rise(outcome, counter) > NOISE_BYTES)
            buffer_printf(&text, "%s %s by %s", text.size > size_unmoved ? "," : "",
                          counter_names[counter], FORMAT_BYTES(rise(outcome, counter)));
    if (text.size == size_unmoved)
        buffer_puts(&text, " no counter");

    if (rise(outcome, expected) <= NOISE_BYTES) {
        verdict = VERDICT_WARNING;
        buffer_printf(&text, ", where %s was expected", counter_names[expected]);
    }

    buffer_printf(&text, "; exit took %s", FORMAT_DURATION(outcome->exit_usec));
    if (outcome->return_usec == USEC_INFINITY) {
        verdict = VERDICT_FAILED;
        buffer_printf(&text, ", and it was not back after %s",
                      FORMAT_DURATION(RETURN_TIMEOUT_USEC));
    } else {
        buffer_printf(&text, ", and all was back after %s", FORMAT_DURATION(outcome->return_usec));
    }
    findings_add(target->findings, verdict, trial->title,
                 verdict == VERDICT_OK ? NULL
                                       : "close other GPU programs and try again; if it stays, "
                                         "please report it",
                 "%s", buffer_string(&text));
}

/* ROCm 7.2 on an older kernel refuses all managed memory. That is no failure if the worker, left
 * to choose, notices it and takes another kind. */
static bool worker_avoids_managed(const struct doctor_target *target) {
    static const struct trial trial = {.alloc = "auto", .flag = "--staging"};
    struct outcome outcome = {0};
    struct error error;

    return run_trial(target, &trial, &outcome, &error) >= 0 &&
           !streq(outcome.call, "hipMallocManaged");
}

void check_allocations(const struct doctor_target *target, struct counters idle) {
    static const struct trial trials[] = {
        {"device memory", "device", NULL, N_COUNTERS},
        {"pinned memory", "device", "--staging", COUNTER_PROCESS},
        {"managed memory", "managed", NULL, COUNTER_PROCESS},
    };
    const cJSON *shared = json_get(json_get(target->info, "buffers"), "shared");
    bool has_managed = streq(json_get_string(shared, "call", ""), "hipMallocManaged");

    await_idle(target, idle);
    for (const struct trial *trial = trials; trial < trials + ELEMENTSOF(trials); trial++) {
        bool managed = streq(trial->alloc, "managed");
        struct outcome outcome = {0};
        struct error error;

        if (managed && !has_managed)
            findings_add(target->findings, VERDICT_SKIPPED, trial->title, NULL,
                         "the worker never takes it on this card");
        else if (run_trial(target, trial, &outcome, &error) >= 0)
            report_trial(target, trial, &outcome);
        else if (managed && worker_avoids_managed(target))
            findings_add(
                target->findings, VERDICT_WARNING, trial->title,
                "workers fall back by themselves; alloc = device in berth.conf saves them the try",
                "%s", error.message);
        else
            findings_add(target->findings, VERDICT_FAILED, trial->title, NULL, "%s", error.message);
    }
}
