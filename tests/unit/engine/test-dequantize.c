/* What each weight type means, against figures recorded from the gguf Python package. `make
 * test-models` compares every value with that package. */
#include "inference/gguf/gguf.h"
#include "kernels/cpu/dequantize.h"
#include "tests/unit/test.h"

/* Enough that nearly every point of every grid occurs. */
#define N_BLOCKS 1024

/* One number that depends on each value of many random blocks, and on its place. It leaves out the
 * blocks whose random scale is not a number or is extreme. */
static double digest(enum tensor_type type) {
    struct block_format format = block_format_of(type);
    uint32_t state = 1;
    double total = 0;

    for (size_t b = 0; b < N_BLOCKS; b++) {
        _Alignas(uint16_t) uint8_t block[SUPERBLOCK_VALUES];
        float values[SUPERBLOCK_VALUES];
        double weighted = 0, magnitude = 0;

        for (size_t i = 0; i < format.bytes; i++) {
            state = state * 1664525 + 1013904223;
            block[i] = (uint8_t)(state >> 24);
        }
        dequantize(type, block, format.values, values);
        for (size_t i = 0; i < format.values; i++) {
            weighted += (double)(i + 1) * values[i];
            magnitude += fabsf(values[i]);
        }
        if (magnitude > 1e-9 && magnitude < 1e20)
            total += weighted / magnitude + log2(magnitude);
    }
    return total;
}

TEST(random_blocks_mean_what_the_gguf_package_says) {
    static const struct {
        enum tensor_type type;
        double digest;
    } recorded[] = {
        {TENSOR_Q4_0, 7387.4836},     {TENSOR_Q4_1, 11310.6444},   {TENSOR_Q5_0, 8209.8807},
        {TENSOR_Q5_1, 11964.8369},    {TENSOR_Q8_0, 11638.4143},   {TENSOR_Q2_K, 14260.8875},
        {TENSOR_Q3_K, 13104.7769},    {TENSOR_Q4_K, 20006.0796},   {TENSOR_Q5_K, 18731.4822},
        {TENSOR_Q6_K, 18717.9033},    {TENSOR_IQ1_S, 10239.5266},  {TENSOR_IQ1_M, 11101.8972},
        {TENSOR_IQ2_XXS, 13729.4803}, {TENSOR_IQ2_XS, 13576.3036}, {TENSOR_IQ2_S, 13251.3844},
        {TENSOR_IQ3_XXS, 15134.6731}, {TENSOR_IQ3_S, 15057.3934},  {TENSOR_IQ4_NL, 11191.6059},
        {TENSOR_IQ4_XS, 18120.8106},  {TENSOR_MXFP4, 6774.4887},
    };

    for (size_t i = 0; i < ELEMENTSOF(recorded); i++) {
        double found = digest(recorded[i].type);

        if (!(fabs(found - recorded[i].digest) < 1e-3))
            print_error("%s gives %.4f\n", tensor_type_name(recorded[i].type), found);
        assert_true(fabs(found - recorded[i].digest) < 1e-3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_blocks_mean_what_the_gguf_package_says),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
