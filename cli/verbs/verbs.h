/* berthctl's verbs. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

#include "client/broker/exit-status.h"
#include "common/options.h"

/* As options_parse(), for a verb whose one operand, or NULL, is then argv[0]. */
int options_parse_at_most_one(const struct command_line *command, int argc, char **argv);

int verb_cancel(int argc, char **argv);
int verb_change(int argc, char **argv);
int verb_doctor(int argc, char **argv);
int verb_events(int argc, char **argv);
int verb_generate(int argc, char **argv);
int verb_history(int argc, char **argv);
int verb_hold(int argc, char **argv);
int verb_jobs(int argc, char **argv);
int verb_in_gateway(int argc, char **argv);
int verb_lease(int argc, char **argv);
int verb_logs(int argc, char **argv);
int verb_probe(int argc, char **argv);
int verb_reclaim(int argc, char **argv);
int verb_release(int argc, char **argv);
int verb_run(int argc, char **argv);
int verb_service(int argc, char **argv);
int verb_status(int argc, char **argv);
int verb_stop(int argc, char **argv);
int verb_submit(int argc, char **argv);
int verb_top(int argc, char **argv);
int verb_wait(int argc, char **argv);
int verb_why(int argc, char **argv);
