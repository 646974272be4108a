#include "inference/engine/cache.h"

#include <assert.h>
#include <string.h>

#include "common/units.h"

struct sequence {
    struct cache *cache;
    uint32_t slot;
    int32_t *tokens;
    size_t n_tokens;
    size_t n_revocable; /* how many of the last tokens the slot's state can still take back */
    /* In each store, the sequence holds the pages from index `first` to that of its last token. */
    struct {
        uint32_t *pages;
        size_t first;
    } held[N_PAGED_STORES];
};

struct page_pool {
    uint32_t *n_holders; /* of each page */
    uint32_t *free, n_free;
};

struct cache {
    const struct program *program;
    struct backend *backend;
    struct sequence **sequences; /* by slot; NULL for a free one */
    struct page_pool pools[N_PAGED_STORES];
    size_t n_stores; /* the window's store counts only if the program has one */
    bool has_slot_state;
    bool *counted; /* by page, for cache_has_room() */
};

static size_t pages_for(size_t n_tokens) {
    return DIV_ROUND_UP(n_tokens, PAGE_TOKENS);
}

int cache_new(const struct program *program, struct backend *backend, struct cache **ret) {
    _cleanup_(cache_freep) struct cache *cache = calloc(1, sizeof(*cache));

    if (!cache)
        return -ENOMEM;
    cache->program = program;
    cache->backend = backend;
    cache->n_stores = program->n_pages[STORE_WINDOW_PAGES] > 0 ? N_PAGED_STORES : 1;
    cache->sequences = (struct sequence **)calloc(program->n_slots, sizeof(*cache->sequences));
    cache->counted = calloc(program->n_pages[STORE_PAGES], sizeof(*cache->counted));
    if (!cache->sequences || !cache->counted)
        return -ENOMEM;

    for (size_t store = 0; store < cache->n_stores; store++) {
        struct page_pool *pool = &cache->pools[store];
        uint32_t n_pages = program->n_pages[store];

        pool->n_holders = calloc(n_pages, sizeof(*pool->n_holders));
        pool->free = calloc(n_pages, sizeof(*pool->free));
        if (!pool->n_holders || !pool->free)
            return -ENOMEM;
        while (n_pages > 0)
            pool->free[pool->n_free++] = --n_pages;
    }
    for (size_t i = 0; i < program->n_tensors; i++)
        cache->has_slot_state |= tensor_is_in(program->tensors[i], STORE_SLOTS);
    *ret = TAKE_PTR(cache);
    return 0;
}

void cache_free(struct cache *cache) {
    if (!cache)
        return;
    for (size_t slot = 0; cache->sequences && slot < cache->program->n_slots; slot++)
        assert(!cache->sequences[slot]);
    for (size_t store = 0; store < N_PAGED_STORES; store++) {
        free(cache->pools[store].n_holders);
        free(cache->pools[store].free);
    }
    free((void *)cache->sequences);
    free(cache->counted);
    free(cache);
}

static uint32_t take_page(struct page_pool *pool) {
    uint32_t page = pool->free[--pool->n_free];

    pool->n_holders[page] = 1;
    return page;
}

/* Gives up the sequence's pages from index `first` up to `end`. */
static void release_pages(struct sequence *sequence, size_t store, size_t first, size_t end) {
    struct page_pool *pool = &sequence->cache->pools[store];

    for (first = MAX(first, sequence->held[store].first); end > first; end--) {
        uint32_t page = sequence->held[store].pages[end - 1];

        if (--pool->n_holders[page] == 0)
            pool->free[pool->n_free++] = page;
    }
}

int cache_add_sequence(struct cache *cache, struct sequence **ret) {
    const struct program *program = cache->program;
    uint32_t slot = 0;

    while (slot < program->n_slots && cache->sequences[slot])
        slot++;
    if (slot == program->n_slots)
        return -EBUSY;

    _cleanup_(sequence_freep) struct sequence *sequence = calloc(1, sizeof(*sequence));
    if (!sequence)
        return -ENOMEM;
    *sequence = (struct sequence){.cache = cache, .slot = slot};
    sequence->tokens = calloc(program->context_length, sizeof(*sequence->tokens));
    if (!sequence->tokens)
        return -ENOMEM;
    for (size_t store = 0; store < cache->n_stores; store++) {
        sequence->held[store].pages = calloc(pages_for(program->context_length), sizeof(uint32_t));
        if (!sequence->held[store].pages)
            return -ENOMEM;
    }
    *ret = cache->sequences[slot] = TAKE_PTR(sequence);
    return 0;
}

void sequence_free(struct sequence *sequence) {
    if (!sequence)
        return;
    (void)sequence_rewind(sequence, 0);
    sequence->cache->sequences[sequence->slot] = NULL;
    for (size_t store = 0; store < N_PAGED_STORES; store++)
        free(sequence->held[store].pages);
    free(sequence->tokens);
    free(sequence);
}

size_t sequence_length(const struct sequence *sequence) {
    return sequence->n_tokens;
}

const int32_t *sequence_tokens(const struct sequence *sequence) {
    return sequence->tokens;
}

size_t sequence_shared_length(const struct sequence *sequence, const int32_t *tokens,
                              size_t n_tokens) {
    size_t n = 0;

    while (n < MIN(n_tokens, sequence->n_tokens) && tokens[n] == sequence->tokens[n])
        n++;
    return n;
}

bool cache_rewinds_freely(const struct cache *cache) {
    return !cache->has_slot_state && cache->n_stores == 1;
}

/* The index of the first page of the window's store that the token at `position` reads. */
static size_t first_window_page(const struct cache *cache, size_t position) {
    return saturating_sub(position + 1, cache->program->window) / PAGE_TOKENS;
}

size_t sequence_rewound_length(const struct sequence *sequence, size_t n_tokens) {
    const struct cache *cache = sequence->cache;

    if (n_tokens >= sequence->n_tokens)
        return sequence->n_tokens;
    if ((cache->has_slot_state && sequence->n_tokens - n_tokens > sequence->n_revocable) ||
        first_window_page(cache, n_tokens) < sequence->held[STORE_WINDOW_PAGES].first)
        return 0;
    return n_tokens;
}

size_t sequence_rewind(struct sequence *sequence, size_t n_tokens) {
    n_tokens = sequence_rewound_length(sequence, n_tokens);
    for (size_t store = 0; store < sequence->cache->n_stores; store++) {
        release_pages(sequence, store, pages_for(n_tokens), pages_for(sequence->n_tokens));
        if (n_tokens == 0)
            sequence->held[store].first = 0;
    }
    sequence->n_revocable = saturating_sub(sequence->n_revocable, sequence->n_tokens - n_tokens);
    return sequence->n_tokens = n_tokens;
}

void sequence_drop_drafted(struct sequence *sequence, size_t n_tokens) {
    sequence->n_revocable = n_tokens;
    (void)sequence_rewind(sequence, sequence->n_tokens - n_tokens);
}

void cache_clear(struct cache *cache) {
    for (size_t slot = 0; slot < cache->program->n_slots; slot++)
        if (cache->sequences[slot])
            (void)sequence_rewind(cache->sequences[slot], 0);
}

/* Copies one page or slot to another, in every tensor of the store. */
static int copy_layer(struct cache *cache, enum store store, uint32_t from, uint32_t to,
                      struct error *error) {
    const struct program *program = cache->program;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < program->n_tensors; i++)
        if (tensor_is_in(program->tensors[i], store))
            r = cache->backend->ops->copy_state(cache->backend, program->tensors[i], from, to,
                                                error);
    return r;
}

int sequence_copy(struct sequence *to, const struct sequence *from, struct error *error) {
    struct cache *cache = to->cache;

    assert(to != from);
    (void)sequence_rewind(to, 0);
    int r = copy_layer(cache, STORE_SLOTS, from->slot, to->slot, error);
    if (r < 0)
        return r;

    for (size_t store = 0; store < cache->n_stores; store++) {
        to->held[store].first = from->held[store].first;
        for (size_t i = from->held[store].first; i < pages_for(from->n_tokens); i++) {
            to->held[store].pages[i] = from->held[store].pages[i];
            cache->pools[store].n_holders[from->held[store].pages[i]]++;
        }
    }
    memcpy(to->tokens, from->tokens, from->n_tokens * sizeof(*to->tokens));
    to->n_tokens = from->n_tokens;
    to->n_revocable = from->n_revocable;
    return 0;
}

/* Whether the sequence's next token would go into a page that another sequence also holds. */
static bool shares_open_page(const struct sequence *sequence, size_t store) {
    size_t n = sequence->n_tokens;

    return n % PAGE_TOKENS != 0 &&
           sequence->cache->pools[store].n_holders[sequence->held[store].pages[n / PAGE_TOKENS]] >
               1;
}

static bool spans_fit(const struct cache *cache, size_t store, const struct span *spans,
                      size_t n_spans) {
    size_t n_pages = 0;

    for (const struct span *span = spans; span < spans + n_spans; span++) {
        size_t n = span->sequence->n_tokens;

        n_pages +=
            pages_for(n + span->n_tokens) - pages_for(n) + shares_open_page(span->sequence, store);
    }
    return n_pages <= cache->pools[store].n_free;
}

/* Frees the pages that have slid out of each sequence's window. This is put off until they are
 * needed, because a sequence can go back further while it has them. */
static void slide_windows(struct cache *cache) {
    for (size_t slot = 0; slot < cache->program->n_slots; slot++) {
        struct sequence *sequence = cache->sequences[slot];

        if (!sequence)
            continue;
        size_t first = first_window_page(cache, sequence->n_tokens);
        release_pages(sequence, STORE_WINDOW_PAGES, 0, first);
        sequence->held[STORE_WINDOW_PAGES].first = first;
    }
}

static int give_pages(struct sequence *sequence, size_t store, size_t n_tokens,
                      struct error *error) {
    struct page_pool *pool = &sequence->cache->pools[store];
    uint32_t *pages = sequence->held[store].pages;
    size_t n_held = pages_for(sequence->n_tokens);
    int r = 0;

    if (shares_open_page(sequence, store)) {
        uint32_t shared = pages[n_held - 1];

        pool->n_holders[shared]--;
        pages[n_held - 1] = take_page(pool);
        r = copy_layer(sequence->cache, store, shared, pages[n_held - 1], error);
    }
    for (size_t i = n_held; i < pages_for(n_tokens); i++)
        pages[i] = take_page(pool);
    return r;
}

int cache_append(struct cache *cache, const struct span *spans, size_t n_spans,
                 struct batch_span *ret_spans, struct error *error) {
    uint32_t first_row = 0;
    int r = 0;

    for (size_t store = 0; store < cache->n_stores; store++) {
        if (store == STORE_WINDOW_PAGES && !spans_fit(cache, store, spans, n_spans))
            slide_windows(cache);
        if (!spans_fit(cache, store, spans, n_spans))
            return error_set(error, ENOSPC, "the KV cache is full");
    }

    for (size_t i = 0; i < n_spans; i++) {
        struct sequence *sequence = spans[i].sequence;
        uint32_t n = spans[i].n_tokens;

        ret_spans[i] =
            (struct batch_span){first_row, n, (uint32_t)sequence->n_tokens, sequence->slot, {0}};
        for (size_t store = 0; store < cache->n_stores; store++) {
            r = give_pages(sequence, store, sequence->n_tokens + n, error) ?: r;
            ret_spans[i].pages[store] = sequence->held[store].pages;
        }
        memcpy(sequence->tokens + sequence->n_tokens, spans[i].tokens, n * sizeof(int32_t));
        sequence->n_tokens += n;
        sequence->n_revocable = n <= SPAN_REVOCABLE_MAX ? n - 1 : 0;
        first_row += n;
    }
    return r;
}

uint64_t cache_part_bytes(const struct cache *cache, enum store store) {
    uint64_t bytes = 0;

    for (size_t i = 0; i < cache->program->n_tensors; i++)
        if (tensor_is_in(cache->program->tensors[i], store))
            bytes += tensor_layer_bytes(cache->program->tensors[i]);
    return bytes;
}

size_t cache_first_page(const struct cache *cache, enum store store, size_t n_tokens) {
    if (store >= cache->n_stores)
        return pages_for(n_tokens);
    return store == STORE_WINDOW_PAGES ? first_window_page(cache, n_tokens) : 0;
}

/* Copies a part to `out` if that is set, and else from `contents`. */
static int transfer_part(const struct sequence *sequence, enum store store, size_t index, char *out,
                         const char *contents, struct error *error) {
    const struct program *program = sequence->cache->program;
    struct backend *backend = sequence->cache->backend;
    uint32_t layer = store == STORE_SLOTS ? sequence->slot : sequence->held[store].pages[index];
    int r = 0;

    for (size_t i = 0, offset = 0; r >= 0 && i < program->n_tensors; i++) {
        const struct tensor *tensor = program->tensors[i];

        if (!tensor_is_in(tensor, store))
            continue;
        r = out ? backend->ops->read_state(backend, tensor, layer, out + offset, error)
                : backend->ops->write_state(backend, tensor, layer, contents + offset, error);
        offset += tensor_layer_bytes(tensor);
    }
    return r;
}

int sequence_read_part(const struct sequence *sequence, enum store store, size_t index, void *out,
                       struct error *error) {
    return transfer_part(sequence, store, index, out, NULL, error);
}

int sequence_write_part(struct sequence *sequence, enum store store, size_t index,
                        const void *contents, struct error *error) {
    return transfer_part(sequence, store, index, NULL, contents, error);
}

int sequence_extend(struct sequence *sequence, const int32_t *tokens, size_t n_tokens) {
    struct cache *cache = sequence->cache;
    size_t n_kept = cache_rewinds_freely(cache) ? sequence->n_tokens / PAGE_TOKENS : 0;

    if (cache->n_stores > STORE_WINDOW_PAGES)
        slide_windows(cache);
    for (size_t store = 0; store < cache->n_stores; store++)
        if (pages_for(n_tokens) - MAX(cache_first_page(cache, store, n_tokens), n_kept) >
            cache->pools[store].n_free)
            return -ENOSPC;

    (void)sequence_rewind(sequence, n_kept * PAGE_TOKENS);
    for (size_t store = 0; store < cache->n_stores; store++) {
        sequence->held[store].first = cache_first_page(cache, store, n_tokens);
        for (size_t i = MAX(sequence->held[store].first, n_kept); i < pages_for(n_tokens); i++)
            sequence->held[store].pages[i] = take_page(&cache->pools[store]);
    }
    memcpy(sequence->tokens, tokens, n_tokens * sizeof(*tokens));
    sequence->n_tokens = n_tokens;
    sequence->n_revocable = 0;
    return (int)n_kept;
}

bool cache_has_room(struct cache *cache, const struct claim *claims, size_t n_claims) {
    size_t n_pages = 0, n_all = cache->program->n_pages[STORE_PAGES];

    memset(cache->counted, 0, n_all * sizeof(*cache->counted));
    for (const struct claim *claim = claims; claim < claims + n_claims; claim++) {
        size_t n_full = claim->n_kept / PAGE_TOKENS;

        for (size_t i = 0; i < n_full; i++) {
            bool *counted = &cache->counted[claim->sequence->held[STORE_PAGES].pages[i]];

            n_pages += !*counted;
            *counted = true;
        }
        n_pages += pages_for(claim->n_tokens) - n_full + 1;
    }
    return n_pages <= n_all + 1;
}
