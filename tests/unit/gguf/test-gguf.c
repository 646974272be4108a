#include <math.h>

#include "common/units.h"
#include "inference/gguf/gguf.h"
#include "tests/unit/gguf/memory-file.h"

#define TYPE_TQ2_0 35

static void add_matrix(struct header *header, const char *name, uint32_t type, uint64_t columns,
                       uint64_t rows, uint64_t offset_bytes) {
    header_add_tensor(header, name, type, (const uint64_t[]){columns, rows}, 2, offset_bytes);
}

static struct gguf *open_or_fail(const int *fds, size_t n_fds) {
    struct gguf *gguf = NULL;
    struct error error;

    if (gguf_open_fds(fds, n_fds, "m.gguf", &gguf, &error) < 0)
        fail_msg("%s", error.message);
    return gguf;
}

static void assert_refused(const int *fds, size_t n_fds, int code, const char *cause) {
    struct gguf *gguf = NULL;
    struct error error;

    assert_int_equal(gguf_open_fds(fds, n_fds, "m.gguf", &gguf, &error), -code);
    assert_message(error.message, cause);
}

/* Empties the header for the next case. The file is so large that its size excuses nothing. */
static void assert_damaged(struct header *header, const char *cause) {
    _cleanup_close_ int fd = memory_file(header, TIB);

    assert_refused(&fd, 1, EBADMSG, cause);
    header_done(header);
}

TEST(values_come_back_and_are_checked) {
    _cleanup_header_ struct header header = {0};
    struct gguf_array array;
    struct error error;
    const char *string;
    uint32_t number = 7;
    float real;

    header_set_string(&header, "name", "tiny");
    header_set_float(&header, "half", 0.5F);
    header_set_float(&header, "infinite", INFINITY);
    header_begin(&header, "narrow", VALUE_U16);
    header_put_integer(&header, 65535, 2);
    header_begin(&header, "negative", VALUE_I32);
    header_put_integer(&header, UINT32_MAX, 4);
    header_begin_array(&header, "words", VALUE_STRING, 2);
    header_put_string(&header, "");
    header_put_string(&header, "quay");
    _cleanup_close_ int fd = memory_file(&header, 0);
    _cleanup_gguf_ struct gguf *gguf = open_or_fail(&fd, 1);

    assert_int_equal(gguf_get_u32(gguf, "absent", GGUF_OPTIONAL, &number, &error), 0);
    assert_int_equal(number, 7);
    assert_int_equal(gguf_get_u32(gguf, "absent", GGUF_REQUIRED, &number, &error), -EBADMSG);
    assert_message(error.message, "absent is missing");
    assert_int_equal(gguf_get_u32(gguf, "narrow", GGUF_REQUIRED, &number, &error), 1);
    assert_int_equal(number, 65535);
    assert_int_equal(gguf_get_u32(gguf, "negative", GGUF_OPTIONAL, &number, &error), -EBADMSG);
    assert_int_equal(gguf_get_u32(gguf, "name", GGUF_OPTIONAL, &number, &error), -EBADMSG);

    assert_int_equal(gguf_get_float(gguf, "half", GGUF_REQUIRED, &real, &error), 1);
    assert_true(real == 0.5F);
    assert_int_equal(gguf_get_float(gguf, "infinite", GGUF_OPTIONAL, &real, &error), -EBADMSG);
    assert_int_equal(gguf_get_string(gguf, "name", GGUF_REQUIRED, &string, &error), 1);
    assert_string_equal(string, "tiny");

    assert_int_equal(gguf_get_array(gguf, "words", GGUF_OPTIONAL, GGUF_I32, &array, &error),
                     -EBADMSG);
    assert_int_equal(gguf_get_array(gguf, "words", GGUF_REQUIRED, GGUF_STRING, &array, &error), 1);
    assert_int_equal(gguf_array_take_string(&array).size, 0);
    assert_memory_equal(gguf_array_take_string(&array).data, "quay", 4);
    assert_int_equal(array.count, 0);
}

TEST(a_tensor_is_both_mapped_and_readable) {
    _cleanup_header_ struct header header = {0};

    add_matrix(&header, "b", TENSOR_Q8_0, 64, 2, 32);
    add_matrix(&header, "a", TENSOR_F32, 8, 1, 0);
    _cleanup_close_ int fd = memory_file(&header, 32 + 136);
    assert_int_equal(pwrite(fd, "tide", 4, lseek(fd, 0, SEEK_END) - 4), 4);
    _cleanup_gguf_ struct gguf *gguf = open_or_fail(&fd, 1);

    const struct gguf_tensor *tensor = gguf_find_tensor(gguf, "b");
    assert_int_equal(tensor->size_bytes, 136);
    assert_memory_equal(tensor->shape, ((uint32_t[]){64, 2, 1, 1}), sizeof(tensor->shape));
    assert_memory_equal((const char *)tensor->data + 132, "tide", 4);
    assert_null(gguf_find_tensor(gguf, "c"));
}

TEST(a_type_without_kernels_can_be_named) {
    _cleanup_header_ struct header header = {0};

    add_matrix(&header, "a", TYPE_TQ2_0, 256, 1, 0);
    _cleanup_close_ int fd = memory_file(&header, 66);
    _cleanup_gguf_ struct gguf *gguf = open_or_fail(&fd, 1);
    assert_string_equal(tensor_type_name(gguf_find_tensor(gguf, "a")->type), "TQ2_0");

    add_matrix(&header, "b", 1000, 256, 1, 96);
    _cleanup_close_ int newer_fd = memory_file(&header, KIB);
    assert_refused(&newer_fd, 1, EOPNOTSUPP, "tensor b has the unknown type 1000");
}

TEST(a_file_cut_anywhere_is_truncated) {
    _cleanup_header_ struct header header = {0};

    header_set_string(&header, "name", "tiny");
    header_begin_array(&header, "words", VALUE_STRING, 1);
    header_put_string(&header, "quay");
    add_matrix(&header, "a", TENSOR_F32, 8, 1, 0);
    _cleanup_close_ int fd = memory_file(&header, 32);

    for (off_t size = lseek(fd, 0, SEEK_END) - 1; size >= 0; size--) {
        assert_int_equal(ftruncate(fd, size), 0);
        assert_refused(&fd, 1, EBADMSG, size >= 4 ? "truncated" : "not a GGUF file");
    }
}

TEST(other_formats_are_told_apart) {
    static const struct {
        char start[32];
        int code;
        const char *cause;
    } cases[] = {
        {"<!DOCTYPE html>", EBADMSG, "not a GGUF file"},
        {"version https://git-lfs.github", EBADMSG, "git lfs pull"},
        {"GGUF\1\0\0\0", EOPNOTSUPP, "version 1 "},
        {"GGUF\0\0\0\3", EOPNOTSUPP, "big-endian"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        _cleanup_close_ int fd = memfd_create("model", MFD_CLOEXEC);

        assert_int_equal(write_all(fd, cases[i].start, sizeof(cases[i].start)), 0);
        assert_refused(&fd, 1, cases[i].code, cases[i].cause);
    }
}

TEST(damaged_metadata_is_refused) {
    struct header header = {.n_entries = UINT64_MAX};
    assert_damaged(&header, "claims");

    header_begin_array(&header, "words", VALUE_STRING, GIB);
    assert_damaged(&header, "larger than");

    header_begin_array(&header, "wraps", VALUE_U32, UINT64_C(1) << 62);
    assert_damaged(&header, "ends inside its header");

    header_begin(&header, "a", (enum value_type)13);
    assert_damaged(&header, "unknown type 13");

    header_begin_array(&header, "deep", VALUE_ARRAY, 1);
    for (int i = 0; i < 100; i++) {
        header_put_integer(&header, VALUE_ARRAY, 4);
        header_put_integer(&header, 1, 8);
    }
    assert_damaged(&header, "nested too deep");

    header_set_u32(&header, "a", 1);
    header_set_u32(&header, "a", 2);
    assert_damaged(&header, "\"a\" appears twice");

    header_set_u32(&header, "general.alignment", 0);
    assert_damaged(&header, "general.alignment");
}

TEST(damaged_tensors_are_refused) {
    static const uint64_t huge[] = {INT32_MAX, INT32_MAX, INT32_MAX, 1, 1};
    struct header header = {.n_tensors = GIB};
    assert_damaged(&header, "claims");

    header_add_tensor(&header, "a", TENSOR_F32, huge, 5, 0);
    assert_damaged(&header, "5 dimensions");

    header_add_tensor(&header, "a", TENSOR_F32, huge, 3, 0);
    assert_damaged(&header, "impossibly large");

    add_matrix(&header, "a", TENSOR_F32, 8, 0, 0);
    assert_damaged(&header, "dimension of 0");

    add_matrix(&header, "a", TENSOR_F32, 8, 4 * GIB + 1, 0);
    assert_damaged(&header, "dimension of 4294967297");

    add_matrix(&header, "a", TENSOR_Q4_K, 128, 2, 0);
    assert_damaged(&header, "not whole Q4_K blocks");

    add_matrix(&header, "a", TENSOR_F32, 8, 1, 4);
    assert_damaged(&header, "misaligned");

    add_matrix(&header, "a", TENSOR_F32, 8, 1, UINT64_MAX - 31);
    assert_damaged(&header, "truncated");

    add_matrix(&header, "b", TENSOR_F32, 8, 1, 32);
    add_matrix(&header, "a", TENSOR_F32, 9, 1, 0);
    assert_damaged(&header, "a and b overlap");

    add_matrix(&header, "a", TENSOR_F32, 8, 1, 0);
    add_matrix(&header, "a", TENSOR_F32, 8, 1, 32);
    assert_damaged(&header, "a appears twice");

    add_matrix(&header, "a-name-of-sixty-five-bytes-which-is-one-more-than-the-format-lets",
               TENSOR_F32, 8, 1, 0);
    assert_damaged(&header, "no valid name");
}

static int part_of_two(uint32_t number, const char *tensor, uint32_t n_tensors) {
    _cleanup_header_ struct header header = {0};

    header_set_u32(&header, "split.no", number);
    header_set_u32(&header, "split.count", 2);
    header_set_u32(&header, "split.tensors.count", n_tensors);
    add_matrix(&header, tensor, TENSOR_F32, 8, 1, 0);
    return memory_file(&header, 32);
}

TEST(parts_must_be_complete_and_in_order) {
    _cleanup_close_ int first = part_of_two(0, "a", 2), second = part_of_two(1, "b", 2),
                        foreign = part_of_two(0, "a", 3);
    _cleanup_gguf_ struct gguf *gguf = open_or_fail((int[]){first, second}, 2);

    assert_int_not_equal(gguf_find_tensor(gguf, "a")->fd, gguf_find_tensor(gguf, "b")->fd);
    assert_refused(&first, 1, EBADMSG, "it is part 1 of 2");
    assert_refused((int[]){second, first}, 2, EBADMSG, "it is part 2 of 2");
    assert_refused((int[]){foreign, second}, 2, EBADMSG, "do not belong together");

    assert_int_equal(ftruncate(second, 10), 0);
    assert_refused((int[]){first, second}, 2, EBADMSG, "part 2 of 2: truncated");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back_and_are_checked),
        cmocka_unit_test(a_tensor_is_both_mapped_and_readable),
        cmocka_unit_test(a_type_without_kernels_can_be_named),
        cmocka_unit_test(a_file_cut_anywhere_is_truncated),
        cmocka_unit_test(other_formats_are_told_apart),
        cmocka_unit_test(damaged_metadata_is_refused),
        cmocka_unit_test(damaged_tensors_are_refused),
        cmocka_unit_test(parts_must_be_complete_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
