/* schema-tool: lets a test in another language question the schema compiler.
 *
 * Each line of input is an object with a `schema`, a list of JSON `texts`, and a number of
 * `samples`. Each line of output has an `error`, or else `matches`, with a verdict for each text,
 * and `samples`, which are seeded random texts of the grammar. */

#include <string.h>

#include "common/api/body.h"
#include "inference/grammar/matcher.h"
#include "inference/grammar/schema/schema.h"
#include "tests/unit/grammar/walk.h"

static void answer(const cJSON *question, uint64_t *seed, cJSON *out) {
    _cleanup_(grammar_freep) struct grammar *grammar = NULL;
    struct error error = {"out of memory"};
    const cJSON *text;
    node_id rule;

    if (grammar_new(&grammar) < 0 ||
        schema_compile(grammar, json_get(question, "schema"), TYPES_ALL, &(struct value_syntax){0},
                       &rule, &error) < 0 ||
        grammar_finish(grammar, grammar_call(grammar, rule, NODE_RETURN)) < 0) {
        json_set_string(out, "error", error.message);
        return;
    }

    cJSON *matches = json_set_array(out, "matches"), *samples = json_set_array(out, "samples");
    cJSON_ArrayForEach(text, json_get(question, "texts"))
        json_set_bool(matches, NULL,
                      grammar_matches(grammar, text->valuestring, strlen(text->valuestring)) > 0);
    for (uint64_t i = 0; i < json_get_u64(question, "samples", 0); i++) {
        _cleanup_buffer_ struct buffer sample = {0};

        int r = grammar_walk(grammar, seed, &sample);
        if (r == 0)
            json_set_string(samples, NULL, buffer_string(&sample));
        else if (r != -E2BIG)
            json_set_string(out, "error", "dead end");
    }
}

int main(void) {
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;
    uint64_t seed = 1;

    while (getline(&line, &capacity, stdin) > 0) {
        _cleanup_json_ cJSON *question = NULL, *out = cJSON_CreateObject();
        _cleanup_buffer_ struct buffer body = {0};

        buffer_puts(&body, line);
        if (api_body_parse(&body, &question) < 0)
            return EXIT_FAILURE;
        answer(question, &seed, out);
        if (json_print(stdout, out) < 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
