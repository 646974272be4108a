/* What the rules of the core offer each other. */
#pragma once

#include "brokerd/core/budget.h"
#include "brokerd/core/companions.h"
#include "brokerd/core/core.h"
#include "brokerd/core/fit.h"

/* order.c */

/* Puts the lease in its place in the queue, or takes it out. Both do no harm if done twice. */
void order_insert(struct core *core, struct lease *lease);
void order_remove(struct core *core, struct lease *lease);
/* Counts a lease that has ended as its user's use. */
void order_note_end(struct core *core, const struct lease *lease);
/* Brings a fair queue back into order. */
void order_update(struct core *core);

/* queue.c */

void queue_insert(struct core *core, struct lease *lease);
/* Takes a parked lease out of the queue again. */
void queue_withdraw(struct core *core, struct lease *lease);
void queue_pass_on_waiters(struct core *core, const struct lease *lease);
void queue_close(struct core *core, struct lease *lease, enum outcome outcome);
void queue_refuse(struct core *core, struct lease *lease, enum refusal refusal, const char *format,
                  ...) _printf_(4, 5);

/* contexts.c */

/* Call as a lease closes. */
void contexts_note_release(const struct lease *lease);
/* Whether the process kept its context at a release, and has not grown since. */
bool contexts_is_idle(const struct core *core, const struct core_card *card, struct process_id id,
                      uint64_t bytes);

/* members.c */

void members_want_routine_scan(const struct core *core, struct lease *lease);

/* profiles.c */

/* Remembers the run of a lease that is closing. */
void profiles_learn(struct core *core, const struct lease *lease);

/* gate.c */

/* Whether the lease is on this card, in the waiter's line, and keeps its place there. */
bool gate_competes(const struct lease *holder, const struct lease *waiter,
                   const struct core_card *card);
/* VRAM that is free and promised to no neighbour. */
uint64_t gate_room(const struct core *core, const struct lease *waiter,
                   const struct core_card *card);
/* The part of the waiter's VRAM budget that an APU's carve-out has no room for. */
uint64_t gate_spill(const struct core *core, const struct lease *waiter,
                    const struct core_card *card);
/* Host RAM that other leases have been promised and have not taken. */
uint64_t gate_host_promised(const struct core *core, const struct lease *waiter,
                            const struct core_card *card);
/* What an LXC container's limit must have room for, if the waiter is to run in it. */
uint64_t gate_container_wanted(const struct core *core, const struct lease *waiter,
                               const struct core_card *card);
/* Whether host RAM would admit the waiter if `relief_bytes` came back. */
bool gate_host_admits(const struct core *core, const struct lease *waiter,
                      const struct core_card *card, uint64_t relief_bytes);
/* Adds what the waiter would gain if the holder were gone. */
void gate_add_relief(struct budget *relief, const struct lease *holder, const struct lease *waiter);
/* Whether the card and the host would have the memory for the waiter, after that relief. */
bool gate_has_memory(const struct core *core, const struct lease *waiter,
                     const struct core_card *card, const struct budget *relief);
bool gate_waits_for_stowaway(const struct core *core, const struct lease *waiter,
                             const struct core_card *card);
/* -errno if no amount of waiting would get the waiter onto this card. */
int gate_check_fit(const struct core *core, const struct lease *waiter,
                   const struct core_card *card, enum refusal *ret_refusal, struct error *error);
/* What keeps the waiter off the card now, other waiters and the reading's age aside. */
struct obstacle gate_examine(const struct core *core, const struct lease *waiter,
                             struct core_card *card);

/* baseline.c */

/* Takes in a stable reading, which is already gpu->reading. */
int baseline_update(struct core *core, struct core_card *card);
/* Whether the last reading may be saved as a new lease's baseline. */
bool baseline_is_settled(const struct core_card *card);
/* The baseline, less any recent rise that departing clients explain. */
int64_t baseline_after_departures(const struct core_card *card, enum pool pool);
void baseline_forget_departures(struct lease *lease);

/* excess.c */

/* Records the baseline and the bystanders for a lease that is being granted. */
int excess_begin(const struct core *core, struct lease *lease);
/* Works out each lease's doubt and excess, after baseline_update(). */
void excess_update(struct core *core, struct core_card *card);
/* Adds what a closing lease leaves behind to the card's drift and to its neighbours' baselines. */
void excess_absorb(struct core *core, const struct lease *lease);

/* carried.c */

/* The sum that the card would carry in this pool if the lease were freed now. */
uint64_t carried_with(const struct lease *lease, enum pool pool);
bool carried_is_too_much(const struct core *core, const struct lease *lease);
/* Call as the lease closes. A write-off clears the sums. */
void carried_update(const struct lease *lease, enum outcome outcome);

/* usage.c */

/* Whether any holder of one of the reading's clients is a member of the lease. */
bool usage_is_members(const struct reading *reading, const struct gpu_client *client,
                      const struct lease *lease);
void usage_attribute(struct core *core, struct lease *lease);
/* Marks the members that are a borrower's too. */
void usage_mark_lent(const struct core *core, struct lease *lease);
int usage_find_stowaways(struct core *core, struct core_card *card);
/* The first stowaway that is more than a passing visitor, or NULL. */
const struct stowaway *usage_find_contender(const struct core *core, const struct core_card *card);

/* ending.c */

/* Ends a running lease, and cancels a waiting one. */
void ending_end(struct core *core, struct lease *lease, const char *why);
/* Ends a running lease as soon as no member other than the worker is at work. */
void ending_expire(struct core *core, struct lease *lease);
void ending_review_waiter(struct core *core, struct lease *lease);
void ending_advance(struct core *core, struct lease *lease);

/* release.c */

void release_advance(struct core *core, struct lease *lease);

/* drain.c */

void drain_begin(struct core *core, struct lease *lease, enum drain_cause cause, const char *format,
                 ...) _printf_(4, 5);

/* From when the holder may be drained for the waiter, or USEC_INFINITY. */
usec_t drain_yield_time(const struct core *core, const struct lease *holder,
                        const struct lease *waiter);
/* Whether the waiter would lack memory even if every lease that can be drained were gone. */
bool drain_cannot_help(const struct core *core, const struct lease *waiter,
                       const struct core_card *card);
/* How many more leases must be drained to let the waiter in; -EBUSY if draining would not. */
int drain_count(struct core *core, const struct lease *waiter, const struct core_card *card);
void drain_for(struct core *core, const struct lease *waiter, const struct core_card *card);
void drain_advance(struct core *core, struct lease *lease);

/* stopping.c */

void stopping_advance(struct core *core, struct lease *lease);
/* Sends SIGKILL to the known members at once, and then to those that a scan finds. */
void stopping_kill_now(struct core *core, struct lease *lease);

/* lockstep.c */

void lockstep_advance(struct core *core, struct lease *lease);

/* parking.c */

void parking_advance(struct core *core, struct lease *lease);

/* guard.c */

bool guard_watches(const struct core *core, const struct lease *lease);
/* Notes what the lease holds at its grant, and at a reading, which is NULL if the card hangs. */
void guard_begin(const struct core *core, struct lease *lease);
void guard_sample(const struct core *core, struct lease *lease, const struct reading *reading);

void guard_advance(struct core *core);

/* recount.c */

/* Whether the obstacle may be only a matter of old figures, and new ones are on their way. */
bool recount_is_pending(struct core *core, struct lease *waiter, const struct obstacle *obstacle);

/* host.c */

void host_take_from_card(struct core *core, const struct core_card *card);
void host_schedule(struct core *core);

/* readings.c */

void readings_schedule(struct core *core, struct core_card *card);

/* admission.c */

void admission_run(struct core *core);
