#include "common/hub-cache.h"

#include <glob.h>
#include <limits.h>

#include "common/fileio.h"
#include "common/model-name.h"
#include "common/text.h"

#define FOLDER_PREFIX "models--"

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return isempty(value) ? NULL : value;
}

char *hub_home(void) {
    if (variable("HF_HOME"))
        return text_expand_home(variable("HF_HOME"));
    if (variable("XDG_CACHE_HOME"))
        return text_format("%s/huggingface", variable("XDG_CACHE_HOME"));
    return text_expand_home("~/.cache/huggingface");
}

char *hub_cache_root(void) {
    if (variable("HF_HUB_CACHE"))
        return text_expand_home(variable("HF_HUB_CACHE"));

    _cleanup_free_ char *home = hub_home();
    return home ? text_format("%s/hub", home) : NULL;
}

char *hub_cache_folder_name(const char *repository) {
    int owner_size = (int)strcspn(repository, "/");

    return text_format(FOLDER_PREFIX "%.*s--%s", owner_size, repository,
                       repository + owner_size + 1);
}

static bool is_whole(const char *path) {
    char part[PATH_MAX];
    int stem_size = 0;

    size_t count = model_part_count(path, &stem_size);
    for (size_t i = 1; i <= count; i++) {
        (void)snprintf(part, sizeof(part), "%.*s-%05zu-of-%05zu.gguf", stem_size, path, i, count);
        if (access(part, F_OK) < 0)
            return false;
    }
    return access(path, F_OK) == 0;
}

struct cached_file {
    const char *repository;
    const char *path;
    const char *inner_path; /* in the repository */
};

typedef int file_visitor(const struct cached_file *file, void *userdata);

/* Visits the models of the newest commit, and then those of the others. */
static int visit_repository(const char *folder, const char *repository, file_visitor *on_file,
                            void *userdata) {
    _cleanup_(globfree) glob_t found = {0};
    _cleanup_buffer_ struct buffer pattern = {0};
    _cleanup_free_ char *reference = text_format("%s/refs/main", folder);
    char newest[128] = "";
    int r = 0;

    if (!reference)
        return -ENOMEM;
    (void)read_attribute(AT_FDCWD, reference, newest, sizeof(newest));
    for (const char *c = folder; *c; c++)
        buffer_printf(&pattern, "%s%c", strchr("\\*?[{},", *c) ? "\\" : "", *c);
    buffer_puts(&pattern, "/snapshots/*/{*,*/*,*/*/*}");
    if (pattern.failed || glob(pattern.data, GLOB_BRACE, NULL, &found) == GLOB_NOSPACE)
        return -ENOMEM;

    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < found.gl_pathc && r >= 0; i++) {
            const char *path = found.gl_pathv[i];
            const char *commit = path + strlen(folder) + strlen("/snapshots/");
            bool is_newest = startswith(commit, newest);

            if (is_newest == (pass == 0) && model_is_main_file(path) && is_whole(path))
                r = on_file(&(struct cached_file){repository, path, strchr(commit, '/') + 1},
                            userdata);
        }
    return r;
}

/* With a repository, only that one, in any letter case. */
static int visit_cache(const char *wanted, file_visitor *on_file, void *userdata) {
    _cleanup_free_ char *root = hub_cache_root();
    _cleanup_free_ struct dirent **entries = NULL;
    int r = 0;

    if (!root)
        return -ENOMEM;

    int n_entries = scandir(root, &entries, NULL, alphasort);
    for (int i = 0; i < n_entries; i++) {
        _cleanup_free_ struct dirent *entry = entries[i];
        const char *owner = startswith(entry->d_name, FOLDER_PREFIX);
        const char *dashes = owner ? strstr(owner, "--") : NULL;
        char folder[PATH_MAX], repository[NAME_MAX + 1];

        if (!dashes || r < 0)
            continue;
        (void)snprintf(folder, sizeof(folder), "%s/%s", root, entry->d_name);
        (void)snprintf(repository, sizeof(repository), "%.*s/%s", (int)(dashes - owner), owner,
                       dashes + 2);
        if (!wanted || strcasecmp(wanted, repository) == 0)
            r = visit_repository(folder, repository, on_file, userdata);
    }
    return r;
}

struct cache_search {
    struct hub_name name;
    unsigned best_rank;
    char *best_path;
};

static int keep_best(const struct cached_file *file, void *userdata) {
    struct cache_search *search = userdata;

    unsigned rank = hub_file_rank(file->inner_path, search->name.tag);
    if (rank <= search->best_rank)
        return 0;
    free(search->best_path);
    search->best_path = strdup(file->path);
    search->best_rank = rank;
    return search->best_path ? 0 : -ENOMEM;
}

int hub_cache_find(const char *name, char **ret_path, struct error *error) {
    struct cache_search search = {0};

    int r = hub_name_parse(name, &search.name, error);
    if (r < 0)
        return r;
    if (visit_cache(search.name.repository, keep_best, &search) < 0)
        return error_oom(error);
    if (!search.best_path)
        return error_set(
            error, ENOENT,
            "%s: no such file, and no such model has been downloaded; see berthctl pull --help",
            name);
    *ret_path = search.best_path;
    return 0;
}

struct cache_listing {
    int (*on_model)(const char *name, const char *path, void *userdata);
    void *userdata;
};

/* The tag is the quantization, unless that would find another file of the repository. */
static int list_file(const struct cached_file *file, void *userdata) {
    const struct cache_listing *listing = userdata;
    char quantization[MODEL_QUANTIZATION_SIZE], name[PATH_MAX];
    _cleanup_free_ char *found = NULL;

    (void)snprintf(name, sizeof(name), "%s:%s", file->repository,
                   model_quantization(file->path, quantization));
    if (hub_cache_find(name, &found, NULL) < 0 || !streq(basename(found), basename(file->path)))
        (void)snprintf(name, sizeof(name), "%s:%s", file->repository, basename(file->path));
    return listing->on_model(name, file->path, listing->userdata);
}

int hub_cache_visit(int (*on_model)(const char *name, const char *path, void *userdata),
                    void *userdata) {
    return visit_cache(NULL, list_file, &(struct cache_listing){on_model, userdata});
}
