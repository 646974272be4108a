/* The verbs, one a file in verbs/. Each takes its own name as argv[0] and returns the exit status.
 */
#pragma once

#include "common/options.h"

/* Beside EXIT_FAILURE (a refusal, or bad input) and EXIT_USAGE. */
#define EXIT_NO_BROKER 2
#define EXIT_NO_LEASE 75 /* EX_TEMPFAIL: the job never ran */
#define EXIT_CANNOT_START 127
#define EXIT_SIGNAL_BASE 128

int verb_status(int argc, char **argv);
