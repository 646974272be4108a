#include <signal.h>
#include <sys/wait.h>

#include "common/subprocess.h"
#include "tests/unit/test.h"

#define SHELL(script) ((const char *[]){"sh", "-c", (script), NULL})

TEST(both_streams_and_the_status_are_kept_even_with_sigchld_ignored) {
    _cleanup_subprocess_ struct subprocess shell = SUBPROCESS_INIT;

    (void)signal(SIGCHLD, SIG_IGN);
    int status = subprocess_run(&shell, SHELL("echo out; echo err >&2; exit 3"), SUBPROCESS_CAPTURE,
                                USEC_INFINITY);
    assert_true(signal(SIGCHLD, SIG_DFL) == SIG_IGN);
    assert_int_equal(status, 3);
    assert_string_equal(buffer_string(&shell.output), "out\n");
    assert_string_equal(buffer_string(&shell.errors), "err\n");
}

TEST(each_way_of_failing_has_its_own_status) {
    _cleanup_subprocess_ struct subprocess run = SUBPROCESS_INIT;

    assert_int_equal(subprocess_run(&run, (const char *[]){"/no/such/program", NULL},
                                    SUBPROCESS_CAPTURE, USEC_INFINITY),
                     -ENOENT);
    assert_int_equal(
        subprocess_run(&run, SHELL("read -r line"), SUBPROCESS_DIALOGUE, USEC_PER_MSEC),
        -ETIMEDOUT);
    assert_int_equal(subprocess_run(&run, SHELL("kill -9 $$"), SUBPROCESS_CAPTURE, USEC_INFINITY),
                     EXIT_SIGNAL_BASE + SIGKILL);
    assert_int_equal(
        subprocess_run(&run, SHELL("head -c 2000000 /dev/zero"), SUBPROCESS_CAPTURE, USEC_INFINITY),
        -EFBIG);
}

TEST(a_caller_that_reaps_its_children_passes_the_status_on) {
    _cleanup_subprocess_ struct subprocess shell = SUBPROCESS_INIT;
    int wait_status = 0;

    assert_int_equal(
        subprocess_start(&shell, SHELL("read -r n; exit $n"), SUBPROCESS_DIALOGUE, USEC_INFINITY),
        0);
    assert_false(subprocess_process(&shell));
    assert_int_equal(write(shell.socket_fd, "7\n", 2), 2);

    pid_t pid = waitpid(-1, &wait_status, 0);
    subprocess_reaped(&shell, pid, wait_status);
    assert_true(subprocess_process(&shell));
    assert_int_equal(shell.status, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_streams_and_the_status_are_kept_even_with_sigchld_ignored),
        cmocka_unit_test(each_way_of_failing_has_its_own_status),
        cmocka_unit_test(a_caller_that_reaps_its_children_passes_the_status_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
