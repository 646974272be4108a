#include "common/hub-name.h"

#include <ctype.h>
#include <fnmatch.h>

#include "common/model-name.h"
#include "common/text.h"

/* The size of the owner's or repository's name that starts the text. */
static size_t part_size(const char *text) {
    size_t size = 0;

    while (isalnum((unsigned char)text[size]) ||
           (size > 0 && text[size] && strchr("-_.", text[size])))
        size++;
    return size;
}

static const char *skip_address(const char *text) {
    const char *host = startswith(text, "https://") ?: text;

    return startswith(host, "hf.co/") ?: startswith(host, "huggingface.co/") ?: text;
}

int hub_name_parse(const char *text, struct hub_name *ret, struct error *error) {
    const char *owner = skip_address(text), *slash = owner + part_size(owner);
    const char *end = *slash == '/' ? slash + 1 + part_size(slash + 1) : slash;
    const char *tag = *end == ':' ? end + 1 : "";

    if (slash == owner || end <= slash + 1 || (*end && !*tag) ||
        (size_t)(end - owner) >= sizeof(ret->repository) || strlen(tag) >= sizeof(ret->tag))
        return error_set(error, EINVAL,
                         "\"%s\" is not a name such as OWNER/REPO or OWNER/REPO:Q4_K_M", text);

    (void)snprintf(ret->repository, sizeof(ret->repository), "%.*s", (int)(end - owner), owner);
    TEXT_COPY(ret->tag, streq(tag, "latest") ? "" : tag);
    return 0;
}

bool hub_is_name(const char *text) {
    struct hub_name name;

    /* A repository may end in "-GGUF", but a name that ends in ".gguf" is a missing file. */
    return hub_name_parse(text, &name, NULL) >= 0 && access(text, F_OK) < 0 &&
           fnmatch("*.gguf", name.repository, 0) != 0;
}

/* The tag must be whole words, so that F16 does not find BF16, nor Q4_K find Q4_K_M. */
static bool has_tag(const char *path, const char *tag) {
    for (const char *at = path; (at = strcasestr(at, tag)); at++)
        if ((at == path || strchr("-._/", at[-1])) && strchr("-./", at[strlen(tag)]))
            return true;
    return false;
}

unsigned hub_file_rank(const char *path, const char *tag) {
    if (!model_is_main_file(path))
        return 0;
    if (*tag)
        return has_tag(basename(path), tag) ? 2 : has_tag(path, tag);
    if (has_tag(path, "Q4_K_M"))
        return 3;
    return has_tag(path, "Q4_0") ? 2 : 1;
}
