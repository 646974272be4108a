/* Remembers what a lease took, for the next request of the same job. */
#include "brokerd/core/internal.h"

void profiles_learn(struct core *core, const struct lease *lease) {
    const struct request *request = &lease->request;
    const struct run run = {lease->peak_bytes[POOL_VRAM],
                            lease->host_peak_bytes + lease->peak_bytes[POOL_GTT],
                            lease_held_usec(lease, core->now_usec)};

    if (!request->profile)
        return;
    profiles_add(&core->profiles, request->profile, &run);

    /* If it ran alone to be measured, the same job's other requests need not. */
    if (request->share && !request_has_size(request))
        LIST_FOREACH(struct lease, waiter, &core->queue, queue_link)
            if (!waiter->card && waiter->request.profile == request->profile &&
                profiles_fill_budget(&core->profiles, &waiter->request))
                core_touch(core, waiter);
}
