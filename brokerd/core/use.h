/* How long each user has lately held cards, for `queue = fair`. Past use halves every six hours. */
#pragma once

#include <sys/types.h>

#include "common/units.h"

#define USERS_MAX 128

struct user_use {
    uid_t uid;
    double seconds;
    usec_t usec; /* when `seconds` was true */
};

/* When it is full, the user with the least use is forgotten. A zeroed struct is empty. */
struct recent_use {
    struct user_use users[USERS_MAX];
    size_t n_users;
};

/* Counts a lease that was held for `held_usec`, and ended `age_usec` ago. */
void recent_use_add(struct recent_use *use, uid_t uid, usec_t held_usec, usec_t age_usec,
                    usec_t now_usec);
double recent_use_seconds(const struct recent_use *use, uid_t uid, usec_t now_usec);
/* What a lease that has run for so long, and runs still, counts for. */
double recent_use_of_running(usec_t held_usec);
