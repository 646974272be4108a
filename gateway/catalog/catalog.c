#include "gateway/catalog/catalog.h"

#include <fnmatch.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/api/models.h"
#include "common/hub-cache.h"
#include "common/model-files.h"
#include "common/model-name.h"
#include "common/text.h"
#include "gateway/catalog/config.h"

#define FOLDER_DEPTH_MAX 3 /* as in PUBLISHER/REPOSITORY/QUANTIZATION/ */
#define OLLAMA_DEFAULT_TAG ":latest"

void catalog_done(struct catalog *catalog) {
    entry_list_done(&catalog->configured);
    entry_list_done(&catalog->entries);
}

static int add_model(const char *name, const char *path, void *entries) {
    if (name && entry_list_find(entries, name))
        return 0;
    return name ? entry_list_take(entries, model_entry_new(name, path)) : -ENOMEM;
}

static int add_file(struct entry_list *entries, const char *path) {
    _cleanup_free_ char *name = hub_is_name(path) ? strdup(path) : api_model_id(path);

    return add_model(name, path, entries);
}

static int add_folder(struct entry_list *entries, const char *folder, unsigned depth) {
    _cleanup_free_ struct dirent **files = NULL;
    int r = 0;

    int n_files = scandir(folder, &files, NULL, alphasort);
    if (n_files < 0)
        return depth == 0 ? negative_errno() : 0;

    for (int i = 0; i < n_files; i++) {
        _cleanup_free_ struct dirent *file = files[i];
        _cleanup_free_ char *path = text_format("%s/%s", folder, file->d_name);
        struct stat st;

        if (r < 0 || file->d_name[0] == '.' || !path || stat(path, &st) < 0)
            continue;
        if (S_ISDIR(st.st_mode) && depth < FOLDER_DEPTH_MAX)
            r = add_folder(entries, path, depth + 1);
        else if (S_ISREG(st.st_mode) && model_is_main_file(path))
            r = add_file(entries, path);
    }
    return r;
}

static int rescan_with(struct catalog *catalog, const struct entry_list *configured,
                       struct error *error) {
    _cleanup_(entry_list_done) struct entry_list entries = {0};
    int r = 0;

    for (size_t i = 0; i < configured->count && r >= 0; i++)
        r = entry_list_take(&entries, model_entry_ref(configured->items[i]));
    if (r >= 0 && catalog->folder)
        r = add_folder(&entries, catalog->folder, 0);
    if (r >= 0)
        r = catalog->only_model ? add_file(&entries, catalog->only_model)
                                : hub_cache_visit(add_model, &entries);
    if (r < 0)
        return error_set(error, r, "cannot list %s: %m", catalog->folder ?: "the models");

    entry_list_done(&catalog->entries);
    catalog->entries = TAKE_VALUE(entries, (struct entry_list){0});
    return 0;
}

int catalog_rescan(struct catalog *catalog, struct error *error) {
    return rescan_with(catalog, &catalog->configured, error);
}

int catalog_read(struct catalog *catalog, struct error *error) {
    _cleanup_(entry_list_done) struct entry_list configured = {0};

    int r = catalog->config_path ? model_config_read(catalog->config_path, &configured, error) : 0;
    if (r >= 0)
        r = rescan_with(catalog, &configured, error);
    if (r < 0)
        return r;

    entry_list_done(&catalog->configured);
    catalog->configured = TAKE_VALUE(configured, (struct entry_list){0});
    return 0;
}

static const struct model_entry *find_without_tag(const struct entry_list *entries,
                                                  const char *name) {
    const char *tag = strrchr(name, ':');
    _cleanup_free_ char *bare =
        tag && streq(tag, OLLAMA_DEFAULT_TAG) ? strndup(name, (size_t)(tag - name)) : NULL;

    return bare ? entry_list_find(entries, bare) : NULL;
}

/* A model of the hub has many spellings, and all lead to one file. */
static const struct model_entry *find_in_hub(const struct entry_list *entries, const char *name) {
    _cleanup_free_ char *path = NULL;

    if (hub_cache_find(name, &path, NULL) < 0)
        return NULL;
    for (size_t i = 0; i < entries->count; i++)
        if (streq(entries->items[i]->model ?: "", path))
            return entries->items[i];
    return NULL;
}

static const struct model_entry *find_by_pattern(const struct entry_list *entries,
                                                 const char *name) {
    for (size_t i = 0; i < entries->count; i++)
        for (size_t k = 0; k < entries->items[i]->aliases.count; k++)
            if (fnmatch(entries->items[i]->aliases.items[k], name, FNM_CASEFOLD) == 0)
                return entries->items[i];
    return NULL;
}

const struct model_entry *catalog_find(const struct catalog *catalog, const char *name) {
    const struct entry_list *entries = &catalog->entries;

    if (catalog->only_model)
        return entries->items[0];
    if (isempty(name))
        name = "default";
    const struct model_entry *entry =
        entry_list_find(entries, name) ?: find_without_tag(entries, name);
    return entry ?: find_in_hub(entries, name) ?: find_by_pattern(entries, name);
}

char *catalog_default_config_path(void) {
    const char *base = getenv("XDG_CONFIG_HOME");

    return isempty(base) ? text_expand_home("~/.config/berth/models.conf")
                         : text_format("%s/berth/models.conf", base);
}

struct model_file_facts model_file_facts(const char *model) {
    _cleanup_model_files_ struct model_files files = {0};
    struct model_file_facts facts = {0};
    struct stat st;

    if (!model || model_files_open(model, &files, NULL) < 0)
        return (struct model_file_facts){BYTES_UNKNOWN, 0};
    for (size_t i = 0; i < files.n_fds && fstat(files.fds[i], &st) == 0; i++) {
        usec_t modified_usec =
            (usec_t)st.st_mtim.tv_sec * USEC_PER_SEC + (usec_t)st.st_mtim.tv_nsec / 1000;

        facts.bytes += (uint64_t)st.st_size;
        facts.modified_usec = MAX(facts.modified_usec, modified_usec);
    }
    return facts;
}
