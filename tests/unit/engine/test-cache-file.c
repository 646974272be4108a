#include <math.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/random.h"
#include "inference/engine/cache-file.h"
#include "tests/unit/engine/sample.h"
#include "tests/unit/test.h"

enum {
    VOCABULARY = 100,
    SAVED = 3 * PAGE_TOKENS + 9,
    TEXT = SAVED + PAGE_TOKENS,
};

enum kind {
    DENSE,
    SLIDING,
    RECURRENT,
    N_KINDS,
};

/* A model and its cache's file, with one worker's engine at a time. */
struct rig {
    struct sample sample;
    struct model_files files;
    int fd;
    uint64_t limit_bytes;
    enum kv_cache kv_cache;
    int32_t tokens[TEXT];

    struct engine *engine;
    struct cache_file *file;
    struct sequence *sequence;
};

static void stop_worker(struct rig *rig) {
    sequence_free(rig->sequence);
    cache_file_free(rig->file);
    engine_free(rig->engine);
}

static void next_worker(struct rig *rig) {
    const struct engine_options options = {
        .context_length = 4096, .n_parallel = 1, .kv_cache = rig->kv_cache, .backend.n_threads = 1};

    stop_worker(rig);
    assert_int_equal(engine_new(rig->sample.model, &options, &rig->engine, NULL), 0);
    assert_int_equal(sequence_new(rig->engine, &rig->sequence, NULL), 0);
    assert_int_equal(
        cache_file_open(rig->fd, rig->limit_bytes, rig->engine, &rig->files, &rig->file, NULL), 0);
}

static struct rig start(enum kind kind) {
    const struct key_edit window = {"llama.attention.sliding_window", VALUE_U32, 70, NULL};
    struct recipe recipe = sample_recipe("F32");
    uint64_t seed = 1;

    recipe.architecture = kind == RECURRENT ? ARCHITECTURE_QWEN35 : ARCHITECTURE_LLAMA;
    recipe.head_size = 32;
    struct rig rig = {
        .sample = sample_make(
            recipe, (struct sample_edits){.key = kind == SLIDING ? window : (struct key_edit){0}}),
        .files = {{memfd_create("model", MFD_CLOEXEC)}, 1},
        .fd = memfd_create("cache", MFD_CLOEXEC),
        .limit_bytes = GIB,
    };
    for (size_t i = 0; i < TEXT; i++)
        rig.tokens[i] = (int32_t)random_below(&seed, VOCABULARY);
    next_worker(&rig);
    return rig;
}

static void rig_done(struct rig *rig) {
    stop_worker(rig);
    sample_done(&rig->sample);
    model_files_done(&rig->files);
    safe_close(rig->fd);
}

/* Returns the first logit after so many of the text's tokens. */
static float evaluate(struct rig *rig, size_t end) {
    size_t n_done = sequence_length(rig->sequence);
    const struct span span = {rig->sequence, rig->tokens + n_done, (uint32_t)(end - n_done), 1};
    const float *logits;

    assert_int_equal(engine_step(rig->engine, &span, 1, NULL), 0);
    assert_int_equal(engine_logits(rig->engine, 0, &logits, NULL), 0);
    return logits[0];
}

/* Returns the file's size. */
static off_t save(struct rig *rig, usec_t deadline_usec) {
    const struct sequence *sequence = rig->sequence;

    assert_int_equal(cache_file_save(rig->file, &sequence, 1, deadline_usec, NULL), 0);
    return lseek(rig->fd, 0, SEEK_END);
}

/* Returns how many tokens the next worker finds evaluated. */
static size_t restore(struct rig *rig) {
    next_worker(rig);

    size_t n = cache_file_find(rig->file, rig->tokens, TEXT - 1);
    if (n > 0)
        assert_int_equal(cache_file_restore(rig->file, rig->sequence, rig->tokens, n, NULL), 0);
    return sequence_length(rig->sequence);
}

TEST(the_next_worker_goes_on_where_the_last_stopped) {
    for (enum kind kind = 0; kind < N_KINDS; kind++) {
        _cleanup_(rig_done) struct rig rig = start(kind);

        (void)evaluate(&rig, SAVED - 3);
        (void)evaluate(&rig, SAVED + 2); /* as if the last two were guesses that missed */
        assert_int_equal(sequence_rewind(rig.sequence, SAVED), SAVED);
        (void)save(&rig, USEC_INFINITY);
        float expected = evaluate(&rig, TEXT);

        assert_int_equal(restore(&rig), kind == DENSE ? 3 * PAGE_TOKENS : SAVED);
        assert_true(fabsf(evaluate(&rig, TEXT) - expected) < 1e-3F);

        rig.tokens[PAGE_TOKENS + 5] ^= 1;
        assert_int_equal(restore(&rig), kind == DENSE ? PAGE_TOKENS : 0);
    }
}

TEST(saving_again_adds_only_new_pages) {
    _cleanup_(rig_done) struct rig rig = start(DENSE);

    (void)evaluate(&rig, SAVED);
    assert_int_equal(save(&rig, 0), 0);
    off_t size = save(&rig, USEC_INFINITY);

    (void)restore(&rig);
    assert_int_equal(save(&rig, USEC_INFINITY), size);
    (void)evaluate(&rig, TEXT);
    assert_in_range(save(&rig, USEC_INFINITY), size + size / 4, size + size / 3);
    assert_int_equal(restore(&rig), 4 * PAGE_TOKENS);
}

TEST(a_full_file_gives_its_room_to_the_latest_conversation) {
    _cleanup_(rig_done) struct rig rig = start(DENSE);

    rig.limit_bytes = 5 * cache_part_bytes(engine_cache(rig.engine), STORE_PAGES) / 2;
    for (size_t i = 0; i < 2; i++) {
        next_worker(&rig);
        rig.tokens[0] ^= 1;
        (void)evaluate(&rig, SAVED);
        assert_in_range(save(&rig, USEC_INFINITY), 1, rig.limit_bytes);
        assert_int_equal(restore(&rig), 2 * PAGE_TOKENS);
    }
}

TEST(another_model_or_another_kind_of_cache_finds_nothing) {
    for (size_t i = 0; i < 2; i++) {
        _cleanup_(rig_done) struct rig rig = start(DENSE);

        (void)evaluate(&rig, SAVED);
        (void)save(&rig, USEC_INFINITY);
        if (i == 0)
            assert_int_equal(write(rig.files.fds[0], "x", 1), 1);
        else
            rig.kv_cache = KV_CACHE_Q8;
        assert_int_equal(restore(&rig), 0);
        assert_int_equal(lseek(rig.fd, 0, SEEK_END), 0);
    }
}

TEST(no_damage_reaches_the_logits) {
    uint64_t seed = 7;

    for (enum kind kind = 0; kind < N_KINDS; kind++) {
        _cleanup_(rig_done) struct rig rig = start(kind);
        size_t n_whole = kind == DENSE ? 3 * PAGE_TOKENS : SAVED;

        for (size_t i = 0; i < 9; i++) {
            assert_int_equal(ftruncate(rig.fd, 0), 0);
            next_worker(&rig);
            (void)evaluate(&rig, SAVED);
            uint64_t size = (uint64_t)save(&rig, USEC_INFINITY);
            float expected = evaluate(&rig, TEXT);

            /* A bit flips in the first headers or anywhere, or the file is cut short. */
            off_t at = (off_t)random_below(&seed, i % 3 == 0 ? 48 : size);
            uint8_t byte;
            assert_int_equal(pread(rig.fd, &byte, 1, at), 1);
            byte ^= 1U << random_below(&seed, 8);
            assert_int_equal(pwrite(rig.fd, &byte, 1, at), 1);
            if (i % 3 == 2)
                assert_int_equal(ftruncate(rig.fd, at), 0);

            size_t n = restore(&rig);
            assert_true(n < n_whole);
            (void)evaluate(&rig, SAVED);
            assert_true(fabsf(evaluate(&rig, TEXT) - expected) < 1e-3F);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_worker_goes_on_where_the_last_stopped),
        cmocka_unit_test(saving_again_adds_only_new_pages),
        cmocka_unit_test(a_full_file_gives_its_room_to_the_latest_conversation),
        cmocka_unit_test(another_model_or_another_kind_of_cache_finds_nothing),
        cmocka_unit_test(no_damage_reaches_the_logits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
