/* Idle contexts. A notebook cannot close its GPU context, so it may keep that when it releases. */
#include "brokerd/core/internal.h"
#include "common/array.h"

void contexts_note_release(const struct lease *lease) {
    const struct member *job = lease_find_member(lease, lease->job);
    struct core_card *card = lease->card;

    if (!job || !job->holds || !lease_keeps_idle_context(lease, job))
        return;

    for (size_t i = card->n_idle_contexts; i-- > 0;)
        if (process_id_equal(card->idle_contexts[i].process, job->id))
            ARRAY_REMOVE(card->idle_contexts, card->n_idle_contexts, i);
    if (card->n_idle_contexts == IDLE_CONTEXTS_MAX)
        ARRAY_REMOVE(card->idle_contexts, card->n_idle_contexts, 0);
    card->idle_contexts[card->n_idle_contexts++] =
        (struct idle_context){job->id, job->bytes[POOL_VRAM] + job->bytes[POOL_GTT]};
    card->unsaved = true;
}

bool contexts_is_idle(const struct core *core, const struct core_card *card, struct process_id id,
                      uint64_t bytes) {
    for (size_t i = 0; i < card->n_idle_contexts; i++)
        if (process_id_equal(card->idle_contexts[i].process, id))
            return saturating_sub(bytes, card->idle_contexts[i].bytes) <=
                   core->policy->tolerance_bytes;
    return false;
}
