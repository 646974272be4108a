#include <math.h>

#include "common/api/body.h"
#include "common/random.h"
#include "common/text.h"
#include "inference/grammar/matcher.h"
#include "inference/grammar/schema/schema.h"
#include "tests/unit/grammar/walk.h"
#include "tests/unit/test.h"

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The JSON in this file has ' for ", so that it needs no escapes. */
static char *with_quotes(const char *text) {
    char *copy = strdup(text);

    for (char *p = copy; (p = strchr(p, '\''));)
        *p = '"';
    return copy;
}

static int compile(const char *text, struct grammar **ret, struct error *error) {
    _cleanup_free_ char *quoted = with_quotes(text);
    _cleanup_buffer_ struct buffer body = {0};
    _cleanup_json_ cJSON *schema = NULL;
    node_id rule;

    buffer_puts(&body, quoted);
    assert_int_equal(grammar_new(ret), 0);
    return api_body_parse(&body, &schema)
               ?: schema_compile(*ret, schema, TYPES_ALL, &(struct value_syntax){0}, &rule, error)
               ?: grammar_finish(*ret, grammar_call(*ret, rule, NODE_RETURN));
}

static void check(const char *schema, const char *const *allowed, const char *const *forbidden) {
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;
    struct error error = {""};

    if (compile(schema, &grammar, &error) < 0)
        fail_msg("%s: %s", schema, error.message);
    for (int expected = 0; expected < 2; expected++)
        for (const char *const *text = expected ? allowed : forbidden; *text; text++) {
            _cleanup_free_ char *quoted = with_quotes(*text);

            int matches = grammar_matches(grammar, quoted, strlen(quoted));

            if (matches != expected)
                print_error("%s is wrong about %s\n", schema, quoted);
            assert_int_equal(matches, expected);
        }
}

static void check_refused(const char *schema, const char *words) {
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;
    struct error error = {""};

    assert_true(compile(schema, &grammar, &error) < 0);
    if (!strstr(error.message, words))
        fail_msg("%.200s: %s", schema, error.message);
}

TEST(strings_count_characters_however_they_are_spelled) {
    check("{'type':'string','minLength':2,'maxLength':2}",
          TEXTS("'ab'", "'é🚢'", "'\\n\\ud83d\\udea2'"),
          TEXTS("'a'", "'abc'", "'a\n'", "'a\\ud83d'", "'a\xff'"));
    check("{'type':'string','pattern':'^(?!.*b)[a-c]+\\\\d$'}", TEXTS("'ac1'", "'\\u00610'"),
          TEXTS("'ab1'", "'a'"));
    check("{'type':'string','format':'date'}", TEXTS("'2024-02-29'", "'2000-02-29'"),
          TEXTS("'2023-02-29'", "'1900-02-29'", "'2024-04-31'"));
    check("{'type':'string','format':'ipv6'}", TEXTS("'::'", "'1::'", "'1:2:3::5:6:7:8'"),
          TEXTS("'1::2::3'", "'1:2:3:4::5:6:7:8'", "'1:2'"));
}

TEST(numbers_keep_to_their_bounds) {
    check("{'type':'number','exclusiveMinimum':0,'exclusiveMaximum':1e-7}", TEXTS("0.00000009"),
          TEXTS("0", "0.0000001", "0.00000010", "1e-8"));
    check("{'type':'number','multipleOf':0.25}", TEXTS("-1.75", "3", "0.50"), TEXTS("0.3"));
    check("{'const':9007199254740993}", TEXTS("9007199254740993"), TEXTS("9007199254740992"));
}

TEST(objects_have_the_members_that_the_schema_names) {
    check("{'type':'object','properties':{'a':{'type':'null'},'b':{}},'required':['b']}",
          TEXTS("{'b':1}", "{\n  'a': null,\n  'b': []\n}"),
          TEXTS("{}", "{'a':1,'b':1}", "{'b':1,'b':1}", "{'b':1,'c':1}"));
    check("{'type':'object','patternProperties':{'^x':{'type':'integer'}}}", TEXTS("{'xy':1}"),
          TEXTS("{'xy':'1'}", "{'y':1}"));
}

TEST(a_schema_may_refer_to_itself) {
    check("{'anyOf':[{'enum':[1,'a']},{'type':'array','items':{'$ref':'#'},'maxItems':2}]}",
          TEXTS("1", "[[['a'], 1]]"), TEXTS("[[2]]", "[[1,1,1]]"));
}

TEST(a_set_takes_its_values_once_in_any_order) {
    check("{'type':'array','uniqueItems':true,'minItems':1,'items':{'enum':['a','b',1,1.0]}}",
          TEXTS("['b', 'a']", "[1,'a','b']"), TEXTS("[]", "['a','\\u0061']", "[1,1]", "['c']"));
}

TEST(what_cannot_be_enforced_is_named) {
    check_refused("{'items':{'type':'string'},'uniqueItems':true}", "\"uniqueItems\"");
    check_refused("{'oneOf':[{'minimum':1},{'maximum':2}]}", "\"oneOf\"");
    check_refused("{'not':{'type':'null'}}", "\"not\"");
    check_refused("{'pattern':'(a)\\\\1'}", "back-reference");
    check_refused("{'format':'colour'}", "\"colour\"");
    check_refused("{'$ref':'other.json'}", "\"$ref\"");
    check_refused("{'$ref':'#'}", "leads back to itself");
    check_refused("{'minLength':'3'}", "\"minLength\"");
    check_refused("{'type':'array','items':{'$ref':'#'},'minItems':1}", "allows no value");
}

TEST(a_schema_past_a_limit_is_refused) {
    _cleanup_buffer_ struct buffer schema = {0};

    check_refused("{'pattern':'a.{40}$'}", "too large or too complex");
    check_refused("{'minLength':1000000}", "\"minLength\"");
    check_refused("{'minItems':10001}", "\"minItems\"");

    buffer_puts(&schema, "{'anyOf':[{}");
    for (int i = 0; i < SCHEMA_CHOICES_MAX; i++)
        buffer_printf(&schema, ",{'const':%d}", i);
    buffer_puts(&schema, "]}");
    check_refused(schema.data, "\"anyOf\"");
}

/* Returns NULL if the text grew too long. Any other text must be JSON. */
static cJSON *sample(const struct grammar *grammar, uint64_t *seed) {
    _cleanup_buffer_ struct buffer text = {0};

    int r = grammar_walk(grammar, seed, &text);
    if (r == -E2BIG)
        return NULL;
    assert_int_equal(r, 0);

    cJSON *value = cJSON_ParseWithOpts(text.data, NULL, true);
    if (!value)
        fail_msg("%s is not JSON", text.data);
    return value;
}

static double random_bound(uint64_t *seed) {
    double digits = (double)random_below(seed, 2001) - 1000;
    return digits / pow(10, (double)random_below(seed, 12));
}

TEST(seeded_bounds_hold_for_every_number_that_can_be_written) {
    uint64_t seed = 1;

    for (int i = 0; i < 200; i++) {
        _cleanup_(grammar_freep) struct grammar *grammar = NULL;
        double a = random_bound(&seed), b = random_bound(&seed), low = MIN(a, b), high = MAX(a, b);
        bool is_open = i % 2 && low < high;
        _cleanup_free_ char *schema = text_format("{'type':'number','%s':%.17g,'%s':%.17g}",
                                                  is_open ? "exclusiveMinimum" : "minimum", low,
                                                  is_open ? "exclusiveMaximum" : "maximum", high);
        struct error error;

        assert_int_equal(compile(schema, &grammar, &error), 0);
        for (int j = 0; j < 10; j++) {
            _cleanup_json_ cJSON *value = sample(grammar, &seed);
            double x = value->valuedouble;

            if (is_open ? x <= low || x >= high : x < low || x > high)
                fail_msg("%s allows %.17g", schema, x);
        }
    }
}

static void write_random_schema(uint64_t *seed, unsigned depth, struct buffer *out) {
    /* Each @ stands for another schema. */
    static const char *const members[] = {
        "'type':'object'",
        "'type':['array','string']",
        "'type':'integer'",
        "'enum':[1,'a',[null]]",
        "'required':['a','c']",
        "'minProperties':1",
        "'maxProperties':2",
        "'minItems':2",
        "'maxItems':3",
        "'uniqueItems':true",
        "'minLength':3",
        "'maxLength':4",
        "'pattern':'^(ab)+$'",
        "'multipleOf':7",
        "'maximum':-3.5",
        "'$ref':'#'",
        "'items':@",
        "'prefixItems':[@,@]",
        "'anyOf':[@,@]",
        "'oneOf':[@,@]",
        "'allOf':[@,@]",
        "'properties':{'a':@,'b':@}",
        "'propertyNames':@",
        "'patternProperties':{'^a':@}",
        "'const':{'a':[2]}",
        "'additionalProperties':@",
    };

    buffer_putc(out, '{');
    for (uint64_t n = depth > 0 ? 1 + random_below(seed, 3) : 0; n > 0; n--) {
        for (const char *p = members[random_below(seed, ELEMENTSOF(members))]; *p; p++)
            if (*p == '@')
                write_random_schema(seed, depth - 1, out);
            else
                buffer_putc(out, *p);
        buffer_puts(out, n > 1 ? "," : "");
    }
    buffer_putc(out, '}');
}

/* tests/clients has a real validator judge such texts. */
TEST(a_seeded_schema_is_refused_with_a_cause_or_never_leads_to_a_dead_end) {
    size_t n_taken = 0;
    uint64_t seed = 2;

    for (int i = 0; i < 300; i++) {
        _cleanup_(grammar_freep) struct grammar *grammar = NULL;
        _cleanup_buffer_ struct buffer schema = {0};
        struct error error = {""};

        write_random_schema(&seed, 3, &schema);
        if (compile(schema.data, &grammar, &error) < 0) {
            assert_true(strstr(error.message, "enforced") || strstr(error.message, "allows no"));
            continue;
        }
        n_taken++;
        for (int j = 0; j < 3; j++)
            cJSON_Delete(sample(grammar, &seed));
    }
    assert_in_range(n_taken, 150, 299);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_count_characters_however_they_are_spelled),
        cmocka_unit_test(numbers_keep_to_their_bounds),
        cmocka_unit_test(objects_have_the_members_that_the_schema_names),
        cmocka_unit_test(a_schema_may_refer_to_itself),
        cmocka_unit_test(a_set_takes_its_values_once_in_any_order),
        cmocka_unit_test(what_cannot_be_enforced_is_named),
        cmocka_unit_test(a_schema_past_a_limit_is_refused),
        cmocka_unit_test(seeded_bounds_hold_for_every_number_that_can_be_written),
        cmocka_unit_test(a_seeded_schema_is_refused_with_a_cause_or_never_leads_to_a_dead_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
