#include <string.h>
#include <sys/mman.h>

#include "common/fileio.h"
#include "common/random.h"
#include "inference/device/upload.h"
#include "tests/unit/device/rig.h"

/* More than the ring holds, and enough for a second reader. */
#define FILE_BYTES (UPLOAD_RING_BYTES_MAX + 6 * MIB)
/* No slot's size is a multiple of this. */
#define ROW_BYTES ((size_t)1001)
#define N_ROWS (FILE_BYTES / ROW_BYTES)
#define N_REPACKED_ROWS 5000

struct source {
    int fd;
    const uint8_t *bytes;
};

static int make_source(void **state) {
    static struct source source;
    uint64_t *words, seed = 1;

    source.fd = memfd_create("weights", MFD_CLOEXEC);
    if (ftruncate(source.fd, FILE_BYTES) < 0)
        return -1;
    words = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, source.fd, 0);
    if (words == MAP_FAILED)
        return -1;
    for (size_t i = 0; i < FILE_BYTES / sizeof(*words); i++)
        words[i] = random_next(&seed);

    source.bytes = (const uint8_t *)words;
    *state = &source;
    rig_configure("");
    return 0;
}

static struct upload rows(const struct source *source, size_t first, size_t count, void *to) {
    return (struct upload){source->fd, first * ROW_BYTES, count,
                           ROW_BYTES,  ROW_BYTES,         .destination = to};
}

struct progress {
    uint64_t done_bytes, total_bytes;
    int answer;
};

static int on_progress(uint64_t done_bytes, uint64_t total_bytes, void *userdata) {
    struct progress *progress = userdata;

    assert_in_range(done_bytes, progress->done_bytes, total_bytes);
    progress->done_bytes = done_bytes;
    progress->total_bytes = total_bytes;
    return progress->answer;
}

static void check_whole_file(const struct source *source, int ordinal) {
    struct device *device = rig_open(ordinal, ALLOC_AUTO);
    _cleanup_free_ uint8_t *read_back = malloc(N_ROWS * ROW_BYTES);
    struct progress progress = {0};
    struct device_buffer buffer;
    struct error error;

    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, N_ROWS * ROW_BYTES, &buffer, &error));
    const struct upload uploads[] = {
        rows(source, 3, N_ROWS - 3, (char *)buffer.data + 3 * ROW_BYTES),
        rows(source, 0, 0, NULL),
        rows(source, 0, 3, buffer.data),
    };
    assert_ok(device_upload(device, uploads, ELEMENTSOF(uploads), on_progress, &progress, &error));

    assert_int_equal(progress.done_bytes, buffer.size_bytes);
    assert_int_equal(progress.total_bytes, buffer.size_bytes);
    assert_in_range(rig_census(ordinal).staging_peak_bytes, 1, UPLOAD_RING_BYTES_MAX);
    assert_int_equal(rig_census(ordinal).managed_bytes + rig_census(ordinal).pinned_bytes, 0);
    assert_ok(device_buffer_read(&buffer, 0, read_back, buffer.size_bytes, &error));
    assert_true(memcmp(read_back, source->bytes, buffer.size_bytes) == 0);

    device_buffer_done(&buffer);
    rig_close(device, ordinal);
}

TEST(a_file_larger_than_the_ring_arrives_whole_through_managed_staging) {
    check_whole_file(*state, APU);
}

TEST(a_file_larger_than_the_ring_arrives_whole_through_pinned_staging) {
    check_whole_file(*state, CARD);
}

static void widen_bytes(const struct upload *upload, const void *from, void *to, size_t n_units) {
    for (size_t i = 0; i < n_units * upload->file_unit_bytes; i++)
        ((uint16_t *)to)[i] = ((const uint8_t *)from)[i] + *(const uint16_t *)upload->userdata;
}

TEST(rows_are_repacked_on_the_way_and_may_change_size) {
    const struct source *source = *state;
    struct device *device = rig_open(APU, ALLOC_MANAGED);
    const uint16_t bias = 1000;
    struct device_buffer buffer;
    struct error error;
    size_t n_wrong = 0;

    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, 2 * ROW_BYTES * N_REPACKED_ROWS, &buffer,
                                  &error));
    struct upload upload = rows(source, 1, N_REPACKED_ROWS, buffer.data);
    upload.device_unit_bytes = 2 * ROW_BYTES;
    upload.repack = widen_bytes;
    upload.userdata = &bias;
    assert_ok(device_upload(device, &upload, 1, NULL, NULL, &error));

    for (size_t i = 0; i < ROW_BYTES * N_REPACKED_ROWS; i++)
        n_wrong += ((const uint16_t *)buffer.data)[i] != source->bytes[ROW_BYTES + i] + bias;
    assert_int_equal(n_wrong, 0);

    device_buffer_done(&buffer);
    rig_close(device, APU);
}

TEST(a_short_file_or_a_refusal_stops_the_upload_and_leaves_nothing) {
    struct device *device = rig_open(CARD, ALLOC_AUTO);
    struct progress progress = {.answer = -ECANCELED};
    struct device_buffer buffer;
    struct upload upload;
    struct error error;

    assert_ok(device_buffer_alloc(device, MEMORY_RESIDENT, FILE_BYTES, &buffer, &error));

    upload = rows(*state, N_ROWS - 10, N_ROWS, buffer.data);
    assert_int_equal(device_upload(device, &upload, 1, NULL, NULL, &error), -EBADMSG);
    assert_non_null(strstr(error.message, "truncated"));

    upload = rows(*state, 0, N_REPACKED_ROWS, buffer.data);
    assert_int_equal(device_upload(device, &upload, 1, on_progress, &progress, &error), -ECANCELED);
    assert_true(progress.done_bytes < progress.total_bytes);

    device_buffer_done(&buffer);
    rig_close(device, CARD);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_larger_than_the_ring_arrives_whole_through_managed_staging),
        cmocka_unit_test(a_file_larger_than_the_ring_arrives_whole_through_pinned_staging),
        cmocka_unit_test(rows_are_repacked_on_the_way_and_may_change_size),
        cmocka_unit_test(a_short_file_or_a_refusal_stops_the_upload_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, make_source, NULL);
}
