/* Each set of kernels against the definitions, worked out in doubles. Buffers come from the heap at
 * their exact sizes, so that AddressSanitizer sees a read past the end. */
#include "common/text.h"
#include "fixtures/models/random/weights.h"
#include "kernels/cpu/dequantize.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/spread.h"
#include "tests/unit/test.h"

static const struct cpu_kernels *kernels_named(const char *name) {
    for (const struct cpu_kernels *const *set = cpu_kernel_sets; *set; set++)
        if (streq((*set)->name, name) && (*set)->supported())
            return *set;
    return NULL;
}

static void *random_values(enum tensor_type type, size_t n, float deviation, uint64_t seed) {
    void *blocks = malloc(tensor_row_bytes(type, n));

    assert_non_null(blocks);
    weights_fill(blocks, n / block_format_of(type).values, type,
                 (struct distribution){0, deviation}, seed);
    return blocks;
}

static void assert_near(double actual, double expected, double tolerance) {
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("%.9g is not within %g of %.9g", actual, tolerance, expected);
}

/* Rounds a row, checks that, and replaces the values with what they were rounded to. */
static void round_checked(const struct cpu_kernels *kernels, float *values, size_t n,
                          struct rounded *out) {
    kernels->round(values, n, out);
    for (size_t i = 0; i < n; i++) {
        const struct rounded *span = &out[i / SUPERBLOCK_VALUES];
        float scale = span->scales[i % SUPERBLOCK_VALUES / BLOCK_VALUES];
        float value = rounded_value(span, i % SUPERBLOCK_VALUES);

        assert_near(value, values[i], 0.501 * scale);
        assert_near(value, values[i], 0.03); /* no deviate reaches 7 */
        values[i] = value;
    }
}

static void check_product(const struct cpu_kernels *kernels, enum tensor_type type, size_t n_rows,
                          size_t n_columns, size_t n_inputs) {
    size_t n_spans = DIV_ROUND_UP(n_columns, SUPERBLOCK_VALUES);
    _cleanup_free_ uint8_t *blocks = random_values(type, n_rows * n_columns, 1, n_inputs);
    _cleanup_free_ float *values = random_values(TENSOR_F32, n_inputs * n_columns, 1, type);
    _cleanup_free_ float *weights = calloc(n_columns, sizeof(*weights));
    _cleanup_free_ struct rounded *rounded = malloc(n_inputs * n_spans * sizeof(*rounded));
    const struct tile tile = {type, blocks, tensor_row_bytes(type, n_columns), n_rows, n_columns};
    const void *inputs[TILE_INPUTS];
    float out[TILE_INPUTS][TILE_ROWS], few[TILE_INPUTS][TILE_ROWS];

    memset(rounded, 0xff, n_inputs * n_spans * sizeof(*rounded));
    memset(out, 0xff, sizeof(out));
    memset(values, 0, BLOCK_VALUES * sizeof(*values)); /* a group that has no scale */
    for (size_t i = 0; i < n_inputs; i++) {
        inputs[i] = values + i * n_columns;
        if (tensor_type_is_quantized(type)) {
            round_checked(kernels, values + i * n_columns, n_columns, rounded + i * n_spans);
            inputs[i] = rounded + i * n_spans;
        }
    }
    kernels->multiply(&tile, inputs, n_inputs, out);
    kernels->multiply_few(&tile, inputs, n_inputs, few);

    for (size_t r = 0; r < n_rows; r++) {
        dequantize(type, blocks + r * tile.row_bytes, n_columns, weights);
        for (size_t i = 0; i < n_inputs; i++) {
            double sum = 0;

            for (size_t c = 0; c < n_columns; c++)
                sum += (double)weights[c] * values[i * n_columns + c];
            assert_near(out[i][r], sum, 1e-3);
            assert_near(few[i][r], sum, 1e-3);
        }
    }
    for (size_t i = 0; i < n_inputs; i++) {
        kernels->multiply_few(&tile, inputs + i, 1, out);
        assert_memory_equal(out[0], few[i], n_rows * sizeof(float));
    }
}

static void check_products(const struct cpu_kernels *kernels) {
    size_t n_types = 0;

    for (enum tensor_type type = 0; type <= TENSOR_MXFP4; type++) {
        size_t block = block_format_of(type).values;
        /* Several panels, and an end that is ragged if the type allows. */
        size_t n_columns = block == 1 ? 555 : block == BLOCK_VALUES ? 608 : 768;

        if (block == 0 || type == TENSOR_I32)
            continue;
        check_product(kernels, type, TILE_ROWS, n_columns, 1);
        for (size_t n_inputs = 2; n_inputs <= 17; n_inputs++) /* each may have its own loop */
            check_product(kernels, type, 1 + n_inputs % 10, n_columns, n_inputs);
        check_product(kernels, type, TILE_ROWS, n_columns, 13);
        check_product(kernels, type, 11, 5 * n_columns, 7);
        check_product(kernels, type, 3, MAX(block, 64), TILE_INPUTS);
        n_types++;
    }
    assert_int_equal(n_types, 23);
}

/* The largest products, which overflow 16 bits if they are summed carelessly. */
static void check_extremes(const struct cpu_kernels *kernels) {
    struct block_q8_0 block = {.scale = half_from_float(1)};
    const struct tile tile = {TENSOR_Q8_0, (const uint8_t *)&block, sizeof(block), 1, BLOCK_VALUES};
    float values[BLOCK_VALUES], out[TILE_INPUTS][TILE_ROWS];
    struct rounded rounded;
    const void *inputs[] = {&rounded, &rounded, &rounded, &rounded, &rounded,
                            &rounded, &rounded, &rounded, &rounded, &rounded};

    for (size_t i = 0; i < BLOCK_VALUES; i++)
        values[i] = -127;
    kernels->round(values, BLOCK_VALUES, &rounded);
    for (int weight = -128; weight <= 127; weight += 255)
        for (size_t n = 1; n <= ELEMENTSOF(inputs); n++) {
            memset(block.values, weight, sizeof(block.values));
            kernels->multiply(&tile, inputs, n, out);
            assert_near(out[n - 1][0], -127 * 32 * weight, 0);
        }
}

/* Blocks of one repeated byte include each type's largest q, which strains the 16-bit sums. */
static void check_repeated_byte(const struct cpu_kernels *kernels, enum tensor_type type,
                                int byte) {
    size_t row_bytes = tensor_row_bytes(type, SUPERBLOCK_VALUES);
    _cleanup_free_ uint8_t *row = malloc(row_bytes);
    const struct tile tile = {type, row, row_bytes, 1, SUPERBLOCK_VALUES};
    float weights[SUPERBLOCK_VALUES], values[SUPERBLOCK_VALUES], out[TILE_INPUTS][TILE_ROWS];
    struct rounded rounded;
    const void *inputs[16];
    double sum = 0;

    assert_non_null(row);
    memset(row, byte, row_bytes);
    for (size_t at = 0; at < row_bytes; at += block_format_of(type).bytes)
        block_set_spread(type, row + at, 1, 1);
    dequantize(type, row, SUPERBLOCK_VALUES, weights);
    for (size_t i = 0; i < SUPERBLOCK_VALUES; i++) {
        values[i] = -127;
        sum += -127.0 * weights[i];
    }
    kernels->round(values, SUPERBLOCK_VALUES, &rounded);
    for (size_t i = 0; i < ELEMENTSOF(inputs); i++)
        inputs[i] = &rounded;
    for (size_t n = 1; n <= ELEMENTSOF(inputs); n *= 4) {
        kernels->multiply(&tile, inputs, n, out);
        assert_near(out[n - 1][0], sum, 1);
    }
}

static double gated(enum activation activation, double gate, double up) {
    if (activation == ACTIVATION_GELU)
        return gate / 2 * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) * up;
    if (activation == ACTIVATION_CLAMPED)
        return fmin(gate, 7) / (1 + exp(-1.702 * fmin(gate, 7))) * (fmax(fmin(up, 7), -7) + 1);
    return gate / (1 + exp(-gate)) * up;
}

static void check_gate(const struct cpu_kernels *kernels) {
    for (enum activation activation = 0; activation <= ACTIVATION_CLAMPED; activation++) {
        float gates[TILE_ROWS], ups[TILE_ROWS], values[TILE_ROWS];

        for (int i = 0; i < TILE_ROWS; i++) {
            gates[i] = powf((float)i - 15, 3) / 20;
            values[i] = ups[i] = (float)(i % 3 * 11 - 9);
        }
        kernels->gate(gate_curve_of(activation), values, gates);
        for (size_t i = 0; i < TILE_ROWS; i++) {
            double expected = gated(activation, gates[i], ups[i]);

            assert_near(values[i], expected, 1e-6 * fabs(expected) + 1e-9);
        }
    }
}

static void check_attention(const struct cpu_kernels *kernels, size_t n_queries, size_t size,
                            size_t n_positions) {
    _cleanup_free_ float *queries = random_values(TENSOR_F32, n_queries * size, 2, 1);
    _cleanup_free_ float *out = random_values(TENSOR_F32, n_queries * size, NAN, 2);
    _cleanup_free_ uint16_t *keys = random_values(TENSOR_F16, n_positions * size, 1, 3);
    _cleanup_free_ uint16_t *values = random_values(TENSOR_F16, n_positions * size, 1, 4);
    struct head_group group = {.out = out, .n_queries = n_queries, size, 0.25F};

    memset(out, 0, n_queries * size * sizeof(*out));
    for (size_t q = 0; q < n_queries; q++) {
        group.queries[q] = queries + q * size;
        group.softmaxes[q].highest = -INFINITY;
    }
    for (size_t p = 0; p < n_positions; p += PAGE_TOKENS)
        kernels->attend(&group, keys + p * size, values + p * size,
                        MIN(n_positions - p, PAGE_TOKENS));

    for (size_t q = 0; q < n_queries; q++) {
        double sums[256] = {0}, total = 0;

        for (size_t p = 0; p < n_positions; p++) {
            double score = 0;

            for (size_t i = 0; i < size; i++)
                score += 0.25 * queries[q * size + i] * half_to_float(keys[p * size + i]);
            total += exp(score);
            for (size_t i = 0; i < size; i++)
                sums[i] += exp(score) * half_to_float(values[p * size + i]);
        }
        for (size_t i = 0; i < size; i++)
            assert_near(out[q * size + i] / group.softmaxes[q].total, sums[i] / total, 1e-4);
    }
}

static void check_set(const char *name) {
    const struct cpu_kernels *kernels = kernels_named(name);

    if (!kernels) {
        skip();
        return;
    }
    check_products(kernels);
    check_extremes(kernels);
    for (enum tensor_type type = 0; type <= TENSOR_MXFP4; type++)
        for (int byte = 0; byte <= UINT8_MAX && tensor_type_is_quantized(type); byte++)
            check_repeated_byte(kernels, type, byte);
    check_gate(kernels);
    for (size_t n_queries = 1; n_queries <= ATTEND_QUERIES; n_queries++) {
        check_attention(kernels, n_queries, 8, 1);
        check_attention(kernels, n_queries, 24, 301);
        check_attention(kernels, n_queries, 256, 128);
    }
}

TEST(the_portable_kernels_are_right) {
    check_set("portable");
}

TEST(the_avx2_kernels_are_right) {
    check_set("avx2");
}

TEST(the_avx512_kernels_are_right) {
    check_set("avx512");
}

TEST(halves_round_to_the_nearest_and_to_even) {
    assert_true(half_to_float(0x0001) == 0x1p-24F && half_to_float(0xfbff) == -65504);
    for (uint16_t half = 0; half < 0x7bff; half++) {
        float value = half_to_float(half), middle = (value + half_to_float(half + 1)) / 2;

        assert_int_equal(half_from_float(-value), half | 0x8000);
        assert_int_equal(half_from_float(nextafterf(middle, 0)), half);
        assert_int_equal(half_from_float(middle), half + half % 2);
        assert_int_equal(half_from_float(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(isinf(half_to_float(half_from_float(65520))));
    assert_true(isnan(half_to_float(half_from_float(NAN))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_portable_kernels_are_right),
        cmocka_unit_test(the_avx2_kernels_are_right),
        cmocka_unit_test(the_avx512_kernels_are_right),
        cmocka_unit_test(halves_round_to_the_nearest_and_to_even),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
