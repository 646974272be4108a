#include <signal.h>
#include <sys/wait.h>

#include "common/process.h"
#include "tests/unit/test.h"

TEST(a_name_cannot_shift_the_fields) {
    struct process_stat stat;

    assert_int_equal(
        process_stat_parse("7 (a) Z (b) S 3 0 0 0 -1 64 0 0 0 0 0 0 0 0 20 0 1 0 99 0", &stat), 0);
    assert_string_equal(stat.name, "a) Z (b");
    assert_int_equal(stat.parent, 3);
    assert_int_equal(stat.id.start_ticks, 99);
    assert_true(stat.forked_without_exec);
    assert_false(stat.exited);
    assert_int_equal(process_stat_parse("7 (a) S 3", &stat), -EBADMSG);
}

TEST(neither_a_reused_pid_nor_a_zombie_is_alive) {
    struct process_stat stat;
    siginfo_t info;

    pid_t pid = fork();
    if (pid == 0)
        _exit(pause());
    assert_int_equal(process_stat_read(pid, &stat), 0);

    struct process_id earlier = {pid, stat.id.start_ticks - 1};
    assert_int_equal(process_signal(earlier, SIGKILL), -ESRCH);
    assert_true(process_is_alive(stat.id));

    assert_int_equal(process_signal(stat.id, SIGKILL), 0);
    assert_int_equal(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT), 0);
    assert_false(process_is_alive(stat.id));
    assert_int_equal(waitpid(pid, NULL, 0), pid);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_cannot_shift_the_fields),
        cmocka_unit_test(neither_a_reused_pid_nor_a_zombie_is_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
