#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "cli/spool/entry.h"
#include "cli/spool/spool.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define N_JOBS 50
/* Reading this takes long enough that most ends fall in the middle of it. */
#define ENVIRONMENT_BYTES MIB

struct reader {
    int spool_fd;
    uint64_t id;
    atomic_bool done;
    int result;
};

static void *read_until_done(void *userdata) {
    struct reader *reader = userdata;

    do {
        _cleanup_entry_ struct entry entry = ENTRY_INIT;

        reader->result = entry_open(&entry, reader->spool_fd, reader->id, NULL);
    } while (reader->result == 0 && !reader->done);
    return NULL;
}

static void finish_while_read(int spool_fd, const struct submission *submission) {
    _cleanup_entry_ struct entry entry = ENTRY_INIT, finished = ENTRY_INIT;
    struct reader reader = {.spool_fd = spool_fd};
    pthread_t thread;

    assert_int_equal(entry_create(spool_fd, submission, &reader.id), 0);
    assert_int_equal(pthread_create(&thread, NULL, read_until_done, &reader), 0);
    int r = entry_open(&entry, spool_fd, reader.id, NULL)
                ?: entry_finish(&entry, ENTRY_SUCCEEDED, NULL, ENTRY_RUNNING);
    reader.done = true;
    assert_int_equal(pthread_join(thread, NULL), 0);

    r = r ?: entry_open(&finished, spool_fd, reader.id, NULL);
    spool_remove(spool_fd, reader.id);
    assert_int_equal(r, 0);
    assert_int_equal(reader.result, 0);
    assert_true(finished.submission.environment && !*finished.submission.environment);
}

TEST(a_reader_sees_a_whole_entry_while_its_environment_is_erased) {
    _cleanup_free_ char *variable = text_format("LONG=%*s", (int)ENVIRONMENT_BYTES, "");
    char folder[] = "/tmp/berth-test-XXXXXX";
    const struct submission submission = {
        .name = "job",
        .folder = "/",
        .socket_path = "/nonexistent",
        .options = (char *[]){(char[]){"submit"}, NULL},
        .job = (char *[]){(char[]){"true"}, NULL},
        .after = (char *[]){NULL},
        .environment = (char *[]){variable, NULL},
    };

    assert_non_null(mkdtemp(folder));
    _cleanup_close_ int spool_fd = open(folder, O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < N_JOBS; i++)
        finish_while_read(spool_fd, &submission);
    assert_int_equal(rmdir(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_sees_a_whole_entry_while_its_environment_is_erased),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
