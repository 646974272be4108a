#include "common/path.h"

#include <ctype.h>

#include "common/text.h"

/* What follows the home folder's name, or NULL if the path does not start with one. */
static const char *after_home(const char *path) {
    const char *rest = startswith(path, "~") ?: startswith(path, "$HOME") ?: startswith(path, "${HOME}");

    return rest && (*rest == '\0' || *rest == '/') ? rest : NULL;
}

static bool looks_expandable(const char *path, const char *at) {
    return (*at == '~' && at == path) ||
           (*at == '$' && (isalpha((unsigned char)at[1]) || at[1] == '{'));
}

int path_expand(const char *path, char **ret, struct error *error) {
    const char *rest = after_home(path), *home = rest ? getenv("HOME") : "";

    if (rest && isempty(home))
        return error_set(error, EINVAL, "HOME is not set, so write %s in full", path);

    _cleanup_free_ char *expanded = text_format("%s%s", home, rest ?: path);
    if (!expanded)
        return error_oom(error);

    for (const char *at = expanded + strlen(home); *at; at++) {
        if (!looks_expandable(expanded, at))
            continue;

        int size = (int)strcspn(at, "/");
        _cleanup_free_ char *file = strndup(expanded, (size_t)(at + size - expanded));
        if (!file || access(file, F_OK) < 0)
            return error_set(error, EINVAL,
                             "only a leading ~ or $HOME is expanded, so write %.*s in full", size,
                             at);
    }

    *ret = TAKE_PTR(expanded);
    return 0;
}
