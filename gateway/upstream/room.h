/* Chooses which model leaves when another does not fit. The broker says that one does not; nothing
 * here knows a size. */
#pragma once

#include "gateway/upstream/state.h"

/* Tells at most one upstream of the list to leave, and sets each one's `held_back`. Returns when to
 * call again, which is 0 if one was told. */
usec_t make_room(struct list *upstreams, usec_t now);
