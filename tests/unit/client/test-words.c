#include "client/lease/words.h"
#include "common/random.h"
#include "common/text.h"
#include "tests/unit/test.h"

#define WORDS_MAX 16

TEST(a_job_is_named_after_its_script) {
    static const char *const cases[][2] = {
        {"./render.sh a.py", "render.sh"},
        {"python3 src/train.py --config a.py", "train.py"},
        {"/venv/bin/python3.12 -u -X faulthandler train.py", "train.py"},
        {"python -m vllm.entrypoints.api_server", "vllm.entrypoints.api_server"},
        {"python3 -uc print(1)", "python3"},
        {"python3 - x", "python3"},
        {"python3", "python3"},
        {"pythonic x.py", "pythonic"},
        {"bash -euo pipefail sweep", "sweep"},
        {"sh -ec true", "sh"},
        {"env -u A B=1 nice -n 5 timeout -s INT 2h python3 fit.py", "fit.py"},
        {"uv run --with torch fit.py", "fit.py"},
        {"conda run -n ml python fit.py", "fit.py"},
        {"torchrun --nproc-per-node 2 ddp.py", "ddp.py"},
        {"python -m torch.distributed.run --nnodes 1 ddp.py", "ddp.py"},
        {"python3 app/", "python3"},
        {"env", "env"},
    };

    for (size_t i = 0; i < ELEMENTSOF(cases); i++) {
        char line[128], *rest = line, *words[WORDS_MAX] = {0};

        TEXT_COPY(line, cases[i][0]);
        for (size_t n = 0; rest; n++)
            words[n] = strsep(&rest, " ");
        assert_string_equal(words_job_name(words), cases[i][1]);
    }
}

TEST(any_words_give_a_name) {
    static char pool[][10] = {"env", "timeout", "python3", "torchrun", "-u",   "-X", "-c",
                              "-",   "--",      "",        "A=1",      "x.py", "/"};
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        char *words[WORDS_MAX] = {pool[random_below(&seed, 4)]};

        for (size_t n = random_below(&seed, 8), i = 1; i <= n; i++)
            words[i] = pool[random_below(&seed, ELEMENTSOF(pool))];
        assert_false(isempty(words_job_name(words)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_is_named_after_its_script),
        cmocka_unit_test(any_words_give_a_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
