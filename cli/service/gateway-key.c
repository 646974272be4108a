#include "cli/service/gateway-key.h"

#include "common/fileio.h"
#include "common/random.h"
#include "common/secret.h"
#include "common/text.h"

/* By the rules of EnvironmentFile= in systemd.exec(5). */
static void append_assignment(struct buffer *out, const char *key) {
    buffer_puts(out, "BERTH_API_KEY=\"");
    for (const char *c = key; *c; c++)
        buffer_printf(out, "%s%c", strchr("\"\\`$", *c) ? "\\" : "", *c);
    buffer_puts(out, "\"\n");
}

int gateway_key_save(const char *config_home) {
    const char *variable = getenv("BERTH_API_KEY") ?: "";
    _cleanup_free_ char *folder = text_format("%s/berth", config_home), *given = NULL;
    _cleanup_free_ char *path = text_format("%s/berth/gateway.env", config_home);
    _cleanup_buffer_ struct buffer text = {0};
    char made[KEY_SIZE];
    struct error error;

    if (!folder || !path)
        return log_oom();
    if (*variable && secret_clean(variable, strlen(variable), &given, &error) < 0)
        return log_error_errno(EINVAL, "BERTH_API_KEY %s", error.message);

    if (!isempty(given) || access(path, F_OK) < 0) {
        int r = key_generate(made) ?: make_directories(folder, 0755);

        append_assignment(&text, isempty(given) ? made : given);
        r = r ?: buffer_status(&text);
        r = r ?: replace_file_synced(AT_FDCWD, path, text.data, text.size, 0600);
        if (r < 0)
            return log_error_errno(r, "cannot write %s: %m", path);
    }
    log_info("the key is in %s", path);
    return 0;
}
