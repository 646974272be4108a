#include "brokerd/config/check.h"

#include <grp.h>
#include <libgen.h>
#include <sys/stat.h>

#include "brokerd/config/file.h"
#include "common/fileio.h"
#include "common/http/httpd.h"
#include "common/http/listener.h"
#include "common/secret.h"
#include "common/socket.h"
#include "common/text.h"

#define TOKEN_SIZE_MAX 4096

int config_read_token(const struct config *config, char **ret, struct error *error) {
    const char *path = config->http_token_file;
    _cleanup_buffer_ struct buffer text = {0};

    *ret = NULL;
    if (!path)
        return 0;

    int r = read_file(AT_FDCWD, path, TOKEN_SIZE_MAX, &text);
    if (r < 0)
        return error_set(error, r, "cannot read the token file %s: %m", path);
    r = secret_clean(buffer_string(&text), text.size, ret, error);
    return r < 0 ? error_set(error, r, "the token file %s %s", path, error->message) : 0;
}

/* Whether a missing file could be made, with its missing folders. Permissions alone do not say:
 * root passes them in /proc too. So this makes a folder in the nearest one that exists, and removes
 * it. */
static int check_creatable(const char *path, struct error *error) {
    char copy[PATH_MAX], *parent = copy;
    struct stat st;

    TEXT_COPY(copy, path);
    do
        parent = dirname(parent);
    while (lstat(parent, &st) < 0 && errno == ENOENT && !streq(parent, "."));

    _cleanup_free_ char *trial = text_format("%s/.berthd-XXXXXX", parent);
    if (!trial)
        return error_oom(error);
    if (mkdtemp(trial))
        (void)rmdir(trial);
    else if (errno != ENOSPC && errno != EDQUOT) /* a full disk may have room by then */
        return error_set(error, errno, "cannot make %s: %m", path);
    return 0;
}

static int check_socket(const struct config *config, struct error *error) {
    const char *path = config->socket_path;
    struct sockaddr_un address;
    struct stat st;

    /* systemd makes the socket: it passes it at a start, and has it open during a reload. */
    if (getenv("LISTEN_FDS") || getenv("MAINPID"))
        return 0;
    if (socket_address(path, &address) < 0)
        return error_set(error, ENAMETOOLONG, "%s is too long for a socket's path", path);
    if (lstat(path, &st) < 0)
        return check_creatable(path, error);
    return S_ISSOCK(st.st_mode) ? 0
                                : error_set(error, EEXIST, "%s exists and is not a socket", path);
}

static int check_socket_group(const struct config *config, struct error *error) {
    if (!config->socket_group)
        return 0;

    const struct group *group = getgrnam(config->socket_group);
    if (!group)
        return error_set(error, ENOENT, "there is no group %s", config->socket_group);
    if (geteuid() != 0 && getegid() != group->gr_gid && !group_member(group->gr_gid) &&
        !getenv("LISTEN_FDS") && !getenv("MAINPID"))
        return error_set(error, EPERM, "this user is not in the group %s", config->socket_group);
    return 0;
}

static int check_state_dir(const struct config *config, struct error *error) {
    const char *path = config->state_dir;
    struct stat st;

    _cleanup_close_ int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        return 0;

    int r = negative_errno();
    if (r == -ENOENT && lstat(path, &st) < 0)
        return check_creatable(path, error);
    return error_set(error, r, "cannot use the state directory %s: %m", path);
}

static int check_sysroot(const struct config *config, struct error *error) {
    struct sysroot sysroot;

    return sysroot_init(&sysroot, config->sysroot, error);
}

/* An address that cannot be bound now is no mistake, since berthd keeps trying. */
static int check_http(const struct config *config, struct error *error) {
    struct httpd httpd;

    if (!config->http_address)
        return 0;
    if (!config->http_token_file && !http_address_is_loopback(config->http_address))
        return error_set(error, EINVAL,
                         "%s is not a loopback address, so it needs a token: set http-token-file",
                         config->http_address);
    return httpd_load(&httpd, error);
}

static int check_token(const struct config *config, struct error *error) {
    _cleanup_free_ char *token = NULL;

    return config->http_address ? config_read_token(config, &token, error) : 0;
}

static bool has_flag(int argc, char *const *argv, const char *name) {
    for (int i = 1; i < argc; i++) {
        const char *rest = startswith(startswith(argv[i], "--") ?: "", name);

        if (rest && (*rest == '\0' || *rest == '='))
            return true;
    }
    return false;
}

int config_check(const struct config *config, int argc, char *const *argv) {
    static const struct {
        const char *name;
        int (*run)(const struct config *config, struct error *error);
    } checks[] = {
        {"socket", check_socket},       {"socket-group", check_socket_group},
        {"state-dir", check_state_dir}, {"sysroot", check_sysroot},
        {"http", check_http},           {"http-token-file", check_token},
    };
    struct error error;
    int result = 0;

    if (config->nested && !getenv("BERTH_LEASE"))
        result = log_error_errno(
            EINVAL, "--nested is for a broker that runs under a lease, and BERTH_LEASE is not set");

    for (size_t i = 0; i < ELEMENTSOF(checks); i++) {
        const char *name = checks[i].name;

        if (checks[i].run(config, &error) >= 0)
            continue;

        unsigned line =
            config->path && !has_flag(argc, argv, name) ? config_file_find(config->path, name) : 0;
        result = line > 0 ? log_error_errno(EINVAL, "%s:%u: %s: %s", config->path, line, name,
                                            error.message)
                          : log_error_errno(EINVAL, "%s: %s", name, error.message);
    }
    return result;
}
