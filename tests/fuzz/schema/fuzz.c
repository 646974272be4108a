/* Compiles the input as a JSON schema. A random text of its grammar must end, and must be JSON. */

#include <assert.h>

#include "common/api/body.h"
#include "inference/grammar/schema/schema.h"
#include "tests/unit/grammar/walk.h"

/* Far less than a request gets, so that no input takes long under the sanitizers. */
#define ALLOWANCE_STEPS 100000

static void compile_and_walk(const cJSON *schema, uint64_t seed) {
    static const struct value_syntax syntaxes[] = {
        {0},
        {.quote = "<|\"|>"},
        {.tag_open = "<parameter=", .tag_middle = ">\n", .tag_close = "</parameter>"}};
    const struct value_syntax *syntax = &syntaxes[seed % ELEMENTSOF(syntaxes)];
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;
    _cleanup_buffer_ struct buffer text = {0};
    struct error error;
    node_id rule;

    if (grammar_new(&grammar) < 0)
        return;
    grammar->allowance.n_steps = ALLOWANCE_STEPS;
    if (schema_compile(grammar, schema, syntax->tag_open ? TYPE_OBJECT : TYPES_ALL, syntax, &rule,
                       &error) < 0 ||
        grammar_finish(grammar, grammar_call(grammar, rule, NODE_RETURN)) < 0)
        return;

    int r = grammar_walk(grammar, &seed, &text);
    assert(r == 0 || r == -E2BIG);

    _cleanup_json_ cJSON *value = cJSON_ParseWithOpts(buffer_string(&text), NULL, true);
    assert(value || r < 0 || syntax != syntaxes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_buffer_ struct buffer body = {0};
    _cleanup_json_ cJSON *schema = NULL;

    buffer_append(&body, (const char *)data, size);
    if (api_body_parse(&body, &schema) == 0)
        compile_and_walk(schema, size);
    return 0;
}
