/* Paths as people type them where no shell expands them, as in a config file. */
#pragma once

#include "common/error.h"

/* Returns the path, to free, with the home folder in place of a leading ~, $HOME or ${HOME}. Any
 * other user's ~ and any other variable is refused, unless a file really has that name. */
int path_expand(const char *path, char **ret, struct error *error);
