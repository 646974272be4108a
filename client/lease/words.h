/* Reads a job's command line, to find the program or script that does the work. */
#pragma once

#include <stdbool.h>

/* In `list`, each word has a blank before and after it. */
bool words_list_has(const char *list, const char *word);

/* A runner is a program such as timeout, env or sudo, whose operands are another command. */
bool words_is_runner(const char *program);
/* The command that is left once every runner in front of it is taken off. */
char *const *words_skip_runners(char *const *words);

/* What people would call the job: "train.py" for "nice python3 -u src/train.py --fast". */
const char *words_job_name(char *const *words);
