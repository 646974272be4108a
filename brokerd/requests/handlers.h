/* The handler of each op. A prepare_ function says what must be looked up before its handler runs,
 * and returns false if nothing need be. */
#pragma once

#include "brokerd/requests/call.h"

/* acquire.c */
bool prepare_acquire(const struct call *call);
void handle_acquire(const struct call *call);
bool prepare_reattach(const struct call *call);
void handle_reattach(const struct call *call);
bool prepare_named_process(const struct call *call);
void handle_join(const struct call *call);
void handle_attach(const struct call *call);

/* manage.c */
bool prepare_release(const struct call *call);
void handle_release(const struct call *call);
void handle_stop(const struct call *call);
void handle_resume(const struct call *call);

/* change.c */
bool prepare_change(const struct call *call);
void handle_change(const struct call *call);

/* reclaim.c */
void handle_reclaim(const struct call *call);
/* Answers the requests whose scans have finished. */
void reclaims_catch_up(struct requests *requests);

/* holder.c: what a lease's own client says. */
void handle_word(const struct call *call);
void handle_signal(const struct call *call);
void handle_park(const struct call *call);
void handle_parked(const struct call *call);
void handle_park_failed(const struct call *call);

/* records.c */
void handle_events(const struct call *call);
/* Sends the watchers the events that are new. */
void watchers_catch_up(struct requests *requests);
void handle_history(const struct call *call);
