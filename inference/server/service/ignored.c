#include "inference/server/service/ignored.h"

#include "common/text.h"

#define NAMES_MAX 64

void ignored_add(cJSON *ignored, const char *prefix, const char *name) {
    const cJSON *listed;
    size_t count = 0;
    char path[128];

    (void)snprintf(path, sizeof(path), "%s%s", prefix, name);
    cJSON_ArrayForEach(listed, ignored)
        if (++count == NAMES_MAX || streq(listed->valuestring, path))
            return;
    json_set_string(ignored, NULL, path);
}

static bool is_listed(const char *words, const char *key) {
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (strncmp(words, key, size) == 0 && !key[size])
            return true;
    }
    return false;
}

void ignored_add_unknown(cJSON *ignored, const char *prefix, const cJSON *object,
                         const char *known) {
    const cJSON *member;

    if (!cJSON_IsObject(object))
        return;
    cJSON_ArrayForEach(member, object)
        if (!cJSON_IsNull(member) && !is_listed(known, member->string))
            ignored_add(ignored, prefix, member->string);
}

void ignored_report(const cJSON *ignored, cJSON *reply) {
    if (ignored && ignored->child)
        json_borrow(reply, "ignored_options", ignored);
}
