#include "inference/server/anthropic/tool-references.h"

#include <stdlib.h>

#include "common/array.h"

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int add_name(struct tool_references *references, const char *name) {
    return name ? ARRAY_APPEND(references->names, references->n_names, name) : 0;
}

static int add_from_result(struct tool_references *references, const cJSON *result) {
    const cJSON *content = json_get(result, "content"), *block;

    cJSON_ArrayForEach(block, content) {
        int r = add_name(references, json_get_string(block, "tool_name", NULL));
        if (r < 0)
            return r;
    }
    return 0;
}

int tool_references_collect(struct tool_references *references, const cJSON *messages,
                            const cJSON *tool_choice) {
    const cJSON *message, *block;

    int r = add_name(references, json_get_string(tool_choice, "name", NULL));
    cJSON_ArrayForEach(message, messages)
        cJSON_ArrayForEach(block, json_get(message, "content"))
            r = r ?: add_from_result(references, block);

    if (references->n_names > 0)
        qsort((void *)references->names, references->n_names, sizeof(char *), compare_names);
    return r;
}

void tool_references_done(struct tool_references *references) {
    free((void *)references->names);
}

bool tool_references_contain(const struct tool_references *references, const char *name) {
    return references->n_names > 0 && bsearch((const void *)&name, (const void *)references->names,
                                              references->n_names, sizeof(char *), compare_names);
}
