/* Misuse, faults and hangs. Each spoils the simulated runtime, so each runs in a child process. */
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "common/fileio.h"
#include "inference/device/watchdog.h"
#include "tests/unit/device/rig.h"

struct scene {
    struct device *device;
    struct stream *stream;
    struct device_buffer buffer;
    int report_fd;
};

static void report(const char *text, void *userdata) {
    const struct scene *scene = userdata;

    _exit(write_all(scene->report_fd, text, strlen(text)) < 0);
}

static void scene_open(struct scene *scene, const char *address) {
    const struct device_options options = {
        .kind = DEVICE_HIP, .address = address, .on_hang = report, .userdata = scene};
    struct error error;

    if (device_open(&options, &scene->device, &error) < 0 ||
        stream_new(scene->device, &scene->stream, &error) < 0 ||
        device_buffer_alloc(scene->device, MEMORY_SHARED, sizeof(struct norm_data), &scene->buffer,
                            &error) < 0)
        report(error.message, scene);
}

/* Runs `act` on the APU in a child process, and checks the message that the child reports. */
static void assert_ends_with(void (*act)(struct scene *scene), const char *reason) {
    _cleanup_buffer_ struct buffer said = {0};
    int pipe_fds[2];
    pid_t child;

    rig_require_code();
    assert_int_equal(pipe2(pipe_fds, O_CLOEXEC), 0);
    child = fork();
    if (child == 0) {
        struct scene scene = {.report_fd = pipe_fds[1]};
        struct error error = {"no error"};

        scene_open(&scene, NULL);
        act(&scene);
        (void)stream_wait(scene.stream, &error);
        error_format(&error, 0, "%s; faulted %d", error.message, device_has_faulted(scene.device));
        report(error.message, &scene);
    }

    close(pipe_fds[1]);
    assert_int_equal(read_all(pipe_fds[0], SIZE_MAX, &said), 0);
    close(pipe_fds[0]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_string_equal(buffer_string(&said), reason);
}

static void run_a_kernel(struct scene *scene) {
    norm_launch(scene->device, scene->stream, scene->buffer.data);
}

TEST(with_one_device_a_kernel_just_runs) {
    rig_configure("devices=1");
    assert_ends_with(run_a_kernel, "no error; faulted 0");
}

TEST(a_fault_is_reported_by_the_wait_and_remembered) {
    rig_configure("fault=kernel");
    assert_ends_with(run_a_kernel, "the GPU faulted: hipErrorIllegalAddress (700); faulted 1");
}

TEST(a_hang_in_a_kernel_or_at_start_is_reported_while_the_call_is_still_stuck) {
    static const char *const settings[] = {"hang=kernel", "hang=init"};

    for (size_t i = 0; i < ELEMENTSOF(settings); i++) {
        rig_configure(settings[i]);
        setenv("BERTH_GPU_TIMEOUT", "40ms", 1);
        assert_ends_with(run_a_kernel, "the GPU hung: no answer for 40 ms (BERTH_GPU_TIMEOUT)");
    }
}

static void note_hang(_unused_ const char *reason, void *userdata) {
    *(bool *)userdata = true;
}

TEST(an_idle_device_is_not_hung) {
    struct watchdog *watchdog;
    struct error error;
    bool hung = false;

    setenv("BERTH_GPU_TIMEOUT", "1ms", 1);
    assert_ok(watchdog_new(note_hang, &hung, &watchdog, &error));
    (void)usleep(30 * USEC_PER_MSEC);
    watchdog_free(watchdog);
    assert_false(hung);
}

static struct scene open_the_card(const struct scene *scene) {
    struct scene card = {.report_fd = scene->report_fd};

    scene_open(&card, "0000:03:00.0");
    return card;
}

static void copy_from_another_device(struct scene *scene) {
    stream_copy(scene->stream, scene->buffer.data, open_the_card(scene).buffer.data, 1);
    run_a_kernel(scene);
}

static void compute_on_another_devices_memory(struct scene *scene) {
    norm_launch(scene->device, scene->stream, open_the_card(scene).buffer.data);
}

static void launch_another_devices_kernel(struct scene *scene) {
    norm_launch(open_the_card(scene).device, scene->stream, scene->buffer.data);
}

TEST(what_belongs_to_another_device_is_refused_and_the_first_failure_is_kept) {
    rig_configure("");
    assert_ends_with(copy_from_another_device,
                     "cannot copy GPU memory: hipErrorInvalidValue (1); faulted 0");
    assert_ends_with(
        compute_on_another_devices_memory,
        "cannot launch rms_norm as 3x1x1 blocks of 256: hipErrorInvalidValue (1); faulted 0");
    assert_ends_with(
        launch_another_devices_kernel,
        "cannot launch rms_norm as 3x1x1 blocks of 256: hipErrorInvalidHandle (400); faulted 0");
}

static void find_a_missing_kernel(struct scene *scene) {
    struct device_kernel kernel;
    struct error error;

    if (device_kernel_find(scene->device, "rms", &kernel, &error) == -ENOENT)
        report(error.message, scene);
}

TEST(a_kernel_that_the_code_object_lacks_is_named) {
    rig_configure("");
    assert_ends_with(find_a_missing_kernel, "the GPU code has no kernel rms");
}

static void launch_too_large_a_block(struct scene *scene) {
    struct device_kernel kernel;

    if (device_kernel_find(scene->device, "rms_norm", &kernel, NULL) >= 0)
        stream_launch(scene->stream, &kernel, (struct launch_shape){1, .n_threads = 512},
                      scene->buffer.data);
}

static void fault_and_launch_too_large_a_block(struct scene *scene) {
    run_a_kernel(scene);
    launch_too_large_a_block(scene);
}

TEST(a_refused_launch_is_no_fault_and_hides_none) {
    rig_configure("fault=kernel");
    assert_ends_with(
        launch_too_large_a_block,
        "cannot launch rms_norm as 1x1x1 blocks of 512: hipErrorLaunchFailure (719); faulted 0");
    assert_ends_with(fault_and_launch_too_large_a_block,
                     "the GPU faulted: hipErrorIllegalAddress (700); faulted 1");
}

static void allocate_during_a_capture_and_go_on(struct scene *scene) {
    struct stream_graph *graph;
    struct device_buffer buffer;

    stream_capture_begin(scene->stream);
    (void)device_buffer_alloc(scene->device, MEMORY_RESIDENT, 1, &buffer, NULL);
    if (stream_capture_end(scene->stream, &graph, NULL) >= 0)
        report("the capture was valid", scene);
    run_a_kernel(scene);
}

TEST(a_stream_works_again_after_an_invalidated_capture) {
    rig_configure("");
    assert_ends_with(allocate_during_a_capture_and_go_on, "no error; faulted 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_one_device_a_kernel_just_runs),
        cmocka_unit_test(a_fault_is_reported_by_the_wait_and_remembered),
        cmocka_unit_test(a_hang_in_a_kernel_or_at_start_is_reported_while_the_call_is_still_stuck),
        cmocka_unit_test(an_idle_device_is_not_hung),
        cmocka_unit_test(what_belongs_to_another_device_is_refused_and_the_first_failure_is_kept),
        cmocka_unit_test(a_kernel_that_the_code_object_lacks_is_named),
        cmocka_unit_test(a_refused_launch_is_no_fault_and_hides_none),
        cmocka_unit_test(a_stream_works_again_after_an_invalidated_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
