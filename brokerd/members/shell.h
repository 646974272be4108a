/* What kind of shell owns a lease. Both functions can block. */
#pragma once

#include "common/process.h"

/* Whether a person types its commands: it reads a terminal, and runs no script. */
bool shell_is_interactive(pid_t shell);
/* Whether the shell is collecting the process's output, as in id=$(berthctl lease). */
bool shell_captures_output(pid_t shell, pid_t process);
