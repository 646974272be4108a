#include "brokerd/core/companions.h"

static struct lease *find_number(const struct core *core, uint64_t number) {
    LIST_FOREACH(struct lease, lease, &core->granted, granted_link)
        if (lease->number == number)
            return lease;
    LIST_FOREACH(struct lease, lease, &core->queue, queue_link)
        if (lease->number == number)
            return lease;
    return NULL;
}

struct lease *companions_previous(const struct core *core, const struct lease *lease) {
    return lease->request.follows ? find_number(core, lease->number - 1) : NULL;
}

struct lease *companions_next(const struct core *core, const struct lease *lease) {
    /* It has no number until it is submitted. */
    return lease->request.is_followed && lease->number ? find_number(core, lease->number + 1)
                                                       : NULL;
}
