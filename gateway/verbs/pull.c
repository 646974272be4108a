/* berthctl pull: downloads a model from the Hugging Face hub into its standard cache. */

#include <signal.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include "common/hub-cache.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"
#include "gateway/pull/download.h"
#include "gateway/verbs/status.h"
#include "gateway/verbs/verbs.h"

struct pull_options {
    struct client_options client;
    bool quiet, ends_with_parent;
};

static const struct option_spec pull_specs[] = {
    {"quiet", NULL, option_bool, offsetof(struct pull_options, quiet), "say only what goes wrong",
     NULL},
    {"with-parent", NULL, option_bool, offsetof(struct pull_options, ends_with_parent),
     "end if the parent process does", NULL},
    {0},
};

static void show_progress(const char *path, uint64_t done_bytes, uint64_t total_bytes) {
    progress_show(basename(path), done_bytes, total_bytes);
}

/* Weights can be in VRAM or in host RAM, so a model can fit only if the two could hold it between
 * them. Without a broker, only the RAM is known. */
static void warn_if_too_large(const struct client_options *options, uint64_t model_bytes) {
    _cleanup_json_ cJSON *status = NULL;
    struct sysinfo machine = {0};
    uint64_t vram_bytes = 0;
    const cJSON *card;

    (void)sysinfo(&machine);
    (void)broker_status(options, &status, NULL);
    uint64_t ram_bytes = json_get_u64(json_get(status, "host"), "ram_total",
                                      (uint64_t)machine.totalram * machine.mem_unit);
    cJSON_ArrayForEach(card, json_get(status, "gpus"))
        vram_bytes = MAX(vram_bytes, json_get_u64(card, "total", 0));

    if (model_bytes > saturating_add(ram_bytes, vram_bytes))
        log_warning("the model takes %s, and will not fit in this machine's memory: %s of RAM, and "
                    "%s of VRAM",
                    FORMAT_BYTES(model_bytes), FORMAT_BYTES(ram_bytes),
                    status ? FORMAT_BYTES(vram_bytes) : "an unknown amount");
}

static int check_disk(const struct download *download, uint64_t missing_bytes,
                      struct error *error) {
    struct statvfs disk;

    if (statvfs(download->locks_folder, &disk) < 0 || disk.f_blocks == 0 ||
        missing_bytes <= (uint64_t)disk.f_bavail * disk.f_frsize)
        return 0;
    return error_set(error, ENOSPC,
                     "the download needs %s, and the disk of %s has only %s free; make room, or "
                     "set $HF_HUB_CACHE",
                     FORMAT_BYTES(missing_bytes), download->folder,
                     FORMAT_BYTES((uint64_t)disk.f_bavail * disk.f_frsize));
}

static bool is_offline(void) {
    bool offline = false;

    (void)option_bool(NULL, getenv("HF_HUB_OFFLINE") ?: "no", &offline, NULL);
    return offline;
}

static int pull(const struct pull_options *options, const char *name, char **ret_path,
                struct error *error) {
    _cleanup_(hub_done) struct hub hub = {0};
    _cleanup_(hub_model_done) struct hub_model model = {0};
    _cleanup_(download_done) struct download download = {&hub, &model,
                                                         options->quiet ? NULL : show_progress};
    uint64_t total_bytes = 0;

    int r = hub_open(&hub, name, error);
    if (r >= 0 && is_offline())
        return hub_cache_find(name, ret_path, NULL) < 0
                   ? error_set(error, ENOENT, "%s is not downloaded, and HF_HUB_OFFLINE is set",
                               name)
                   : 0;
    r = r ?: hub_find_model(&hub, &model, error) ?: download_open(&download, error);
    if (r < 0)
        return r;

    for (size_t i = 0; i < model.n_files; i++)
        total_bytes = saturating_add(total_bytes, model.files[i].bytes);
    uint64_t missing_bytes = download_missing_bytes(&download);
    warn_if_too_large(&options->client, total_bytes);
    r = check_disk(&download, missing_bytes, error);
    if (r < 0)
        return r;

    if (missing_bytes > 0 && !options->quiet)
        log_info("downloading %s: %s of %s, in %zu file%s", model.files[0].path,
                 FORMAT_BYTES(missing_bytes), FORMAT_BYTES(total_bytes), model.n_files,
                 model.n_files == 1 ? "" : "s");
    r = download_run(&download, ret_path, error);
    progress_clear();
    return r;
}

int gateway_verb_pull(int argc, char **argv) {
    struct pull_options options = {0};
    const struct command_line command = {
        .name = "berthctl pull",
        .operands = "OWNER/REPO[:QUANT]",
        .description = "Download a GGUF model from the Hugging Face hub into its standard cache, "
                       "and print its path. The default is Q4_K_M. A download that was interrupted "
                       "is resumed. A gated or private model needs a token in $HF_TOKEN.",
        .examples = "berthctl pull Qwen/Qwen3-8B-GGUF:Q4_K_M",
        .groups = (const struct option_group[]){{NULL, pull_specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
    };
    _cleanup_free_ char *path = NULL;
    struct error error;

    int n_operands = options_parse(&command, argc, argv);
    if (n_operands < 0)
        return options_exit_status(n_operands);
    if (n_operands != 1 || hub_name_parse(argv[0], &(struct hub_name){0}, &error) < 0) {
        log_error("%s; see berthctl pull --help",
                  n_operands == 1 ? error.message : "name one model");
        return EXIT_USAGE;
    }
    if (options.ends_with_parent)
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);

    if (pull(&options, argv[0], &path, &error) < 0) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    if (!options.client.json)
        return print_line("%s", path);

    _cleanup_json_ cJSON *json = cJSON_CreateObject();
    json_set_string(json, "name", argv[0]);
    json_set_string(json, "path", path);
    return print_json(json);
}
