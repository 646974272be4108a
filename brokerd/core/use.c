#include "brokerd/core/use.h"

#include <math.h>

#define HALF_LIFE_SECONDS (6 * 3600.0)

static double decay(usec_t age_usec) {
    return exp2(-usec_to_seconds(age_usec) / HALF_LIFE_SECONDS);
}

static double seconds_at(const struct user_use *user, usec_t now_usec) {
    return user->seconds * decay(saturating_sub(now_usec, user->usec));
}

/* Each second of it has decayed since it passed. */
double recent_use_of_running(usec_t held_usec) {
    return (1 - decay(held_usec)) * HALF_LIFE_SECONDS / M_LN2;
}

/* The index of the user, or n_users. */
static size_t find(const struct recent_use *use, uid_t uid) {
    size_t i = 0;

    while (i < use->n_users && use->users[i].uid != uid)
        i++;
    return i;
}

double recent_use_seconds(const struct recent_use *use, uid_t uid, usec_t now_usec) {
    size_t i = find(use, uid);

    return i < use->n_users ? seconds_at(&use->users[i], now_usec) : 0;
}

void recent_use_add(struct recent_use *use, uid_t uid, usec_t held_usec, usec_t age_usec,
                    usec_t now_usec) {
    double seconds =
        recent_use_seconds(use, uid, now_usec) + recent_use_of_running(held_usec) * decay(age_usec);
    size_t place = find(use, uid);

    if (place == USERS_MAX) {
        place = 0;
        for (size_t i = 1; i < USERS_MAX; i++)
            if (seconds_at(&use->users[i], now_usec) < seconds_at(&use->users[place], now_usec))
                place = i;
    }
    use->n_users = MAX(use->n_users, place + 1);
    use->users[place] = (struct user_use){uid, seconds, now_usec};
}
