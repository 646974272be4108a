/* The probe's part of the status object, which berthd and `berthctl probe` share. */
#pragma once

#include "common/json.h"
#include "probe/probe.h"

/* Adds "api", "version", "backend", "sysroot" (if there is one) and "host". */
void report_host(cJSON *status, const struct probe *probe, const struct host_reading *host);

/* Appends a row to "gpus" and returns it, for the broker to add its baselines. `reading` is NULL
 * for a card that has none. `now_usec` is CLOCK_MONOTONIC. */
cJSON *report_card(cJSON *gpus, const struct card *card, const struct reading *reading,
                   usec_t now_usec);

/* Appends a row to "squatters" and returns it. `usage` is from reading_charge_outsider(). */
cJSON *report_process(cJSON *squatters, const struct card *card, const struct gpu_process *process,
                      const struct process_usage *usage);

/* Adds the card's variables to an "env" object, with null for one to unset. */
void report_environment(cJSON *env, const struct card *card);
/* Sets "env" to all the variables that a process needs under a lease, and returns it. */
cJSON *report_lease_environment(cJSON *message, const char *lease_id, const struct card *card);

/* Marks a card's row as given to a virtual machine, or as "detaching" for one. */
void report_passthrough(cJSON *row, const struct card *card, const char *state);

/* Names a grant's card, or its cards with commas between them, and adds its environment. */
void report_granted_cards(cJSON *message, const char *lease_id, const struct card *const *cards,
                          size_t n_cards);
