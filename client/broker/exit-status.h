/* The exit statuses that Berth's clients share, beside EXIT_FAILURE (a refusal, or bad input) and
 * EXIT_USAGE. */
#pragma once

#define EXIT_NO_BROKER 2
#define EXIT_NO_LEASE 75 /* EX_TEMPFAIL: the job never ran */
#define EXIT_CANNOT_START 127
