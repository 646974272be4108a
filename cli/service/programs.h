/* Where units run Berth's programs from. The system's units cannot see into homes or /tmp, and run
 * as users of their own, so programs in such a place are copied out first. */
#pragma once

#include <stdbool.h>

#define PROGRAM_COPIES_DIRECTORY "/usr/local/lib/berth"

/* Returns the folder that units should name, to free: this program's own, or, with *ret_copies set,
 * PROGRAM_COPIES_DIRECTORY. Errors are logged, here and below. */
int programs_choose_directory(bool system, char **ret_directory, bool *ret_copies);

/* Copies the programs beside this one to PROGRAM_COPIES_DIRECTORY. Running copies carry on. */
int programs_copy(void);
int programs_remove_copies(void);
