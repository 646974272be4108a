/* The simulated runtime refuses any object whose device is not current, and puts a new one on the
 * current device. So each test here works on one device while the other is current. */
#include <pthread.h>

#include "tests/unit/device/rig.h"

#define N_THREADS 4
#define N_ROUNDS 10

static int other(int ordinal) {
    return ordinal == APU ? CARD : APU;
}

/* Threads may not use cmocka's assertions, so a job notes the first step that went wrong. */
struct job {
    struct device *device;
    int foreign; /* the device that is current all the while */
    uint64_t seed;
    const char *failed_step;

    struct stream *stream;
    struct stream_event *start, *end;
    struct stream_graph *graph;
    struct device_buffer resident, staging;
};

static bool note(struct job *job, bool succeeded, const char *step) {
    if (!job->failed_step && (!succeeded || rig_current() != job->foreign))
        job->failed_step = step;
    return !job->failed_step;
}

#define STEP(job, call) note(job, (call) >= 0, #call)
#define VOID_STEP(job, call) note(job, ((call), true), #call)

static bool job_prepare(struct job *job, bool default_stream) {
    size_t size = sizeof(struct norm_data);
    struct device *device = job->device;

    rig_set_current(job->foreign);
    return STEP(job,
                (default_stream ? stream_new_default : stream_new)(device, &job->stream, NULL)) &&
           STEP(job, stream_event_new(device, &job->start, NULL)) &&
           STEP(job, stream_event_new(device, &job->end, NULL)) &&
           STEP(job, device_buffer_alloc(device, MEMORY_RESIDENT, size, &job->resident, NULL)) &&
           STEP(job, device_buffer_alloc(device, MEMORY_STAGING, size, &job->staging, NULL));
}

static void job_queue(struct job *job) {
    void *resident = job->resident.data, *staging = job->staging.data;
    size_t size = job->resident.size_bytes;

    VOID_STEP(job, stream_fill(job->stream, resident, 0, size));
    VOID_STEP(job, stream_copy(job->stream, resident, staging, size));
    VOID_STEP(job, norm_launch(job->device, job->stream, resident));
    VOID_STEP(job, stream_copy(job->stream, staging, resident, size));
}

static void job_capture(struct job *job) {
    VOID_STEP(job, stream_capture_begin(job->stream));
    job_queue(job);
    STEP(job, stream_capture_end(job->stream, &job->graph, NULL));
}

static void job_compute(struct job *job) {
    struct norm_data read_back;
    double seconds = -1;

    norm_fill(job->staging.data, job->seed++);
    VOID_STEP(job, stream_record(job->stream, job->start));
    if (job->graph)
        VOID_STEP(job, stream_replay(job->stream, job->graph));
    else
        job_queue(job);
    VOID_STEP(job, stream_record(job->stream, job->end));
    STEP(job, stream_event_wait(job->start, NULL));
    STEP(job, stream_wait(job->stream, NULL));
    note(job, norm_is_right(job->staging.data), "the queued result");
    STEP(job, stream_event_elapsed(job->start, job->end, &seconds, NULL));
    note(job, seconds >= 0, "the time between the events");

    if (STEP(job, device_buffer_read(&job->resident, 0, &read_back, sizeof(read_back), NULL)))
        note(job, norm_is_right(&read_back), "the result read back");
    STEP(job, device_buffer_write(&job->resident, 0, &read_back, sizeof(read_back), NULL));
}

static void job_done(struct job *job) {
    VOID_STEP(job, stream_graph_free(job->graph));
    VOID_STEP(job, stream_event_free(job->start));
    VOID_STEP(job, stream_event_free(job->end));
    VOID_STEP(job, stream_free(job->stream));
    VOID_STEP(job, device_buffer_done(&job->resident));
    VOID_STEP(job, device_buffer_done(&job->staging));
}

static void assert_job_went_well(const struct job *job) {
    assert_string_equal(job->failed_step ?: "none", "none");
}

static void check_one_device(int ordinal, int current, bool default_stream) {
    uint64_t n_ours = rig_census(ordinal).n_kernels_run;
    uint64_t n_theirs = rig_census(other(ordinal)).n_kernels_run;

    rig_set_current(current);
    struct job job = {rig_open(ordinal, ALLOC_AUTO), .foreign = current};
    assert_int_equal(rig_current(), current);

    if (job_prepare(&job, default_stream)) {
        struct simhip_census theirs = rig_census(other(ordinal));

        assert_int_equal(rig_census(ordinal).device_bytes, sizeof(struct norm_data));
        assert_int_equal(theirs.device_bytes + theirs.managed_bytes + theirs.pinned_bytes, 0);
        assert_int_equal(theirs.n_objects, 0);
        job_compute(&job);
    }
    job_done(&job);
    assert_job_went_well(&job);

    rig_close(job.device, ordinal);
    assert_int_equal(rig_current(), current);
    assert_int_equal(rig_census(ordinal).n_kernels_run, n_ours + 1);
    assert_int_equal(rig_census(other(ordinal)).n_kernels_run, n_theirs);
}

TEST(every_operation_acts_on_its_own_device_and_leaves_the_current_one) {
    check_one_device(APU, CARD, false);
    check_one_device(CARD, APU, false);
}

TEST(the_default_stream_is_the_owning_devices) {
    check_one_device(APU, CARD, true);
    check_one_device(CARD, APU, true);
}

TEST(a_device_that_is_already_current_stays_so) {
    check_one_device(APU, APU, false);
    check_one_device(CARD, CARD, true);
}

static void *free_graph_elsewhere(void *userdata) {
    struct job *job = userdata;

    rig_set_current(job->foreign);
    VOID_STEP(job, stream_graph_free(TAKE_PTR(job->graph)));
    return NULL;
}

TEST(a_graph_outlives_its_stream_and_may_be_freed_in_flight_by_another_thread) {
    struct job job = {rig_open(CARD, ALLOC_AUTO), .foreign = APU};
    pthread_t thread;

    assert_true(job_prepare(&job, false));
    job_capture(&job);
    stream_free(TAKE_PTR(job.stream));
    assert_true(STEP(&job, stream_new_default(job.device, &job.stream, NULL)));
    job_compute(&job);
    job_compute(&job);

    norm_fill(job.staging.data, 7);
    stream_replay(job.stream, job.graph);
    assert_int_equal(pthread_create(&thread, NULL, free_graph_elsewhere, &job), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_true(norm_is_right(job.staging.data));

    job_done(&job);
    assert_job_went_well(&job);
    rig_close(job.device, CARD);
}

static void *run_rounds(void *userdata) {
    struct job *job = userdata;

    if (job_prepare(job, false))
        for (unsigned round = 0; round < N_ROUNDS && !job->failed_step; round++) {
            if (round == N_ROUNDS / 2)
                job_capture(job);
            job_compute(job);
        }
    job_done(job);
    return NULL;
}

TEST(several_threads_share_two_devices_each_with_the_wrong_one_current) {
    struct device *devices[] = {rig_open(APU, ALLOC_AUTO), rig_open(CARD, ALLOC_AUTO)};
    struct job jobs[N_THREADS];
    pthread_t threads[N_THREADS];

    for (int i = 0; i < N_THREADS; i++) {
        jobs[i] = (struct job){devices[i % 2], other(i % 2), .seed = UINT64_C(100) * i};
        assert_int_equal(pthread_create(&threads[i], NULL, run_rounds, &jobs[i]), 0);
    }
    for (int i = 0; i < N_THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (int i = 0; i < N_THREADS; i++)
        assert_job_went_well(&jobs[i]);

    rig_close(devices[APU], APU);
    rig_close(devices[CARD], CARD);
}

TEST(a_capture_that_cannot_begin_fails_once_and_the_stream_goes_on) {
    struct job job = {rig_open(CARD, ALLOC_AUTO), .foreign = APU};
    struct error error;

    assert_true(job_prepare(&job, true));
    stream_capture_begin(job.stream);
    job_queue(&job);
    assert_int_equal(stream_capture_end(job.stream, &job.graph, &error), -EIO);
    assert_string_equal(error.message,
                        "cannot begin a graph: hipErrorStreamCaptureUnsupported (900)");

    job_compute(&job);
    job_done(&job);
    assert_job_went_well(&job);
    rig_close(job.device, CARD);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_acts_on_its_own_device_and_leaves_the_current_one),
        cmocka_unit_test(the_default_stream_is_the_owning_devices),
        cmocka_unit_test(a_device_that_is_already_current_stays_so),
        cmocka_unit_test(a_graph_outlives_its_stream_and_may_be_freed_in_flight_by_another_thread),
        cmocka_unit_test(several_threads_share_two_devices_each_with_the_wrong_one_current),
        cmocka_unit_test(a_capture_that_cannot_begin_fails_once_and_the_stream_goes_on),
    };

    rig_configure("");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
