#include "inference/scheduler/prefixes.h"

#include <assert.h>

int prefixes_init(struct prefixes *prefixes, struct engine *engine, struct error *error) {
    size_t count = engine_n_sequences(engine);

    *prefixes = (struct prefixes){engine_cache(engine), calloc(count, sizeof(struct prefix))};
    if (!prefixes->items)
        return error_oom(error);
    for (; prefixes->count < count; prefixes->count++) {
        int r = sequence_new(engine, &prefixes->items[prefixes->count].sequence, error);
        if (r < 0)
            return r;
    }
    return 0;
}

void prefixes_done(struct prefixes *prefixes) {
    for (size_t i = 0; i < prefixes->count; i++)
        sequence_free(prefixes->items[i].sequence);
    free(prefixes->items);
    *prefixes = (struct prefixes){0};
}

/* A conversation's next turn can go on in the sequence that its last turn left. */
static bool can_take_over(const struct prefix *prefix, size_t n_reusable) {
    return !prefix->lent && !prefix->checkpoint && n_reusable == sequence_length(prefix->sequence);
}

struct prefix_match prefixes_match(const struct prefixes *prefixes, const int32_t *tokens,
                                   size_t n_tokens) {
    struct prefix_match best = {0};

    for (struct prefix *item = prefixes->items; item < prefixes->items + prefixes->count; item++) {
        size_t n_shared = sequence_shared_length(item->sequence, tokens, n_tokens);
        size_t n = sequence_rewound_length(item->sequence, n_shared);

        best.n_shared = MAX(best.n_shared, n_shared);
        if (n > best.n_reusable || (n > 0 && n == best.n_reusable && can_take_over(item, n))) {
            best.source = item;
            best.n_reusable = n;
        }
    }
    return best;
}

/* Returns the least recently used of the sequences that are not lent and are empty, or are not. */
static struct prefix *find_oldest(const struct prefixes *prefixes, bool empty) {
    struct prefix *oldest = NULL;

    for (struct prefix *item = prefixes->items; item < prefixes->items + prefixes->count; item++)
        if (!item->lent && (sequence_length(item->sequence) == 0) == empty &&
            (!oldest || item->used_at < oldest->used_at))
            oldest = item;
    return oldest;
}

/* An engine has more sequences than it runs tasks, so there always is one to spare. */
static struct prefix *find_spare(struct prefixes *prefixes) {
    struct prefix *spare = find_oldest(prefixes, true) ?: find_oldest(prefixes, false);

    assert(spare);
    *spare = (struct prefix){spare->sequence, .used_at = ++prefixes->clock};
    return spare;
}

int prefixes_lend(struct prefixes *prefixes, struct prefix_match match, struct sequence **ret,
                  struct error *error) {
    struct prefix *chosen = match.source;

    if (chosen)
        chosen->used_at = ++prefixes->clock;
    if (!chosen || !can_take_over(chosen, match.n_reusable))
        chosen = find_spare(prefixes);
    if (match.source && match.source != chosen) {
        int r = sequence_copy(chosen->sequence, match.source->sequence, error);
        if (r < 0)
            return r;
    }
    (void)sequence_rewind(chosen->sequence, match.n_reusable);
    chosen->lent = true;
    *ret = chosen->sequence;
    return 0;
}

void prefixes_take_back(struct prefixes *prefixes, const struct sequence *sequence) {
    struct prefix *item = prefixes->items;

    while (item->sequence != sequence)
        item++;
    item->lent = false;
    item->used_at = ++prefixes->clock;
}

int prefixes_checkpoint(struct prefixes *prefixes, const struct sequence *sequence,
                        struct error *error) {
    struct prefix *spare = find_spare(prefixes);

    spare->checkpoint = true;
    return sequence_copy(spare->sequence, sequence, error);
}

bool prefixes_evict(struct prefixes *prefixes) {
    struct prefix *oldest = find_oldest(prefixes, false);
    size_t n_kept = 0;

    if (!oldest)
        return false;
    if (cache_rewinds_freely(prefixes->cache))
        n_kept = (sequence_length(oldest->sequence) - 1) / PAGE_TOKENS * PAGE_TOKENS;
    (void)sequence_rewind(oldest->sequence, n_kept);
    return true;
}

int prefixes_save(const struct prefixes *prefixes, struct cache_file *file, usec_t deadline_usec,
                  struct error *error) {
    _cleanup_free_ const struct sequence **ordered =
        (const struct sequence **)calloc(prefixes->count, sizeof(*ordered));
    const struct prefix *items = prefixes->items;

    if (!ordered)
        return error_oom(error);
    for (size_t i = 0; i < prefixes->count; i++) {
        size_t rank = 0;

        for (size_t j = 0; j < prefixes->count; j++)
            rank += items[j].used_at > items[i].used_at ||
                    (items[j].used_at == items[i].used_at && j < i);
        ordered[rank] = items[i].sequence;
    }
    return cache_file_save(file, ordered, prefixes->count, deadline_usec, error);
}

int prefixes_restore(struct prefixes *prefixes, struct cache_file *file, struct sequence *sequence,
                     const int32_t *tokens, size_t n_tokens, struct error *error) {
    size_t n_saved = cache_file_find(file, tokens, n_tokens);
    int r;

    if (n_saved <= sequence_length(sequence))
        return 0;
    do
        r = cache_file_restore(file, sequence, tokens, n_saved, error);
    while (r == -ENOSPC && prefixes_evict(prefixes));
    if (r < 0 || sequence_length(sequence) == 0 || cache_rewinds_freely(prefixes->cache))
        return r == -ENOSPC ? 0 : r;
    /* The user may ask for this turn again. */
    return prefixes_checkpoint(prefixes, sequence, error);
}
