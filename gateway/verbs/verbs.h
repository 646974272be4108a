/* The verbs of berthctl that this program carries out. Each takes its own name as argv[0], and
 * returns the exit status. */
#pragma once

int gateway_verb_models(int argc, char **argv);
int gateway_verb_pull(int argc, char **argv);
int gateway_verb_serve(int argc, char **argv);
