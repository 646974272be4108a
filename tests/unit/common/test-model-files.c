#include <fcntl.h>
#include <sys/stat.h>

#include "common/fileio.h"
#include "common/model-files.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define FIRST "m-00001-of-00002.gguf"
#define SECOND "m-00002-of-00002.gguf"

static int enter_folder(void **state) {
    *state = strdup("/tmp/berth-model-files-XXXXXX");
    return *state && mkdtemp(*state) ? chdir(*state) : -1;
}

static int remove_folder(void **state) {
    _cleanup_free_ char *folder = *state;

    (void)unlink(FIRST);
    (void)unlink(SECOND);
    (void)unlink("fifo");
    return rmdir(folder);
}

TEST(any_part_opens_all_in_order) {
    _cleanup_model_files_ struct model_files files = {0};
    struct error error;
    char number;

    assert_int_equal(replace_file(AT_FDCWD, FIRST, "1", 1, 0600), 0);
    assert_int_equal(model_files_open(FIRST, &files, &error), -ENOENT);
    assert_non_null(startswith(error.message, SECOND ": "));

    assert_int_equal(replace_file(AT_FDCWD, SECOND, "2", 1, 0600), 0);
    assert_int_equal(model_files_open(SECOND, &files, &error), 0);
    assert_int_equal(files.n_fds, 2);
    assert_int_equal(read(files.fds[0], &number, 1), 1);
    assert_int_equal(number, '1');
}

TEST(only_a_few_regular_files_will_do) {
    struct model_files files;

    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_int_equal(model_files_open("fifo", &files, NULL), -EINVAL);
    assert_int_equal(model_files_open(".", &files, NULL), -EISDIR);
    assert_int_equal(model_files_open("m-00001-of-99999.gguf", &files, NULL), -EMFILE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_part_opens_all_in_order),
        cmocka_unit_test(only_a_few_regular_files_will_do),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
