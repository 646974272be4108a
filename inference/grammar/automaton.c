#include "inference/grammar/automaton.h"

#include "common/array.h"
#include "common/text.h"

#define STATE_NONE UINT32_MAX
#define EDGE_STEPS 4 /* an edge takes about as long as this many steps of other work */

struct automaton_builder {
    struct automaton automaton;
    struct intern_table keys;
    struct work_allowance *allowance;
};

void automaton_done(struct automaton *automaton) {
    free(automaton->states);
    free(automaton->edges);
    *automaton = (struct automaton){0};
}

const struct automaton_edge *automaton_edge_from(const struct automaton *automaton, uint32_t state,
                                                 uint32_t character) {
    size_t low = automaton->states[state].first_edge, end = low + automaton->states[state].n_edges;

    for (size_t high = end; low < high;) {
        size_t middle = (low + high) / 2;

        if (automaton->edges[middle].range.last < character)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end ? &automaton->edges[low] : NULL;
}

static uint32_t follow(const struct automaton *automaton, uint32_t state, uint32_t character) {
    const struct automaton_edge *edge = automaton_edge_from(automaton, state, character);
    return edge && edge->range.first <= character ? edge->target : STATE_NONE;
}

static bool may_end(const struct automaton *automaton, uint32_t state) {
    return state != STATE_NONE && automaton->states[state].distance == 0;
}

bool automaton_accepts(const struct automaton *automaton, const char *string) {
    uint32_t state = 0, character;

    for (const char *end = string + strlen(string); string < end && state != STATE_NONE;) {
        int size = utf8_decode(string, (size_t)(end - string), &character);
        if (size < 0)
            return false;
        state = follow(automaton, state, character);
        string += size;
    }
    return may_end(automaton, state);
}

ssize_t automaton_match_start(const struct automaton *automaton, const char *text, bool is_whole) {
    ssize_t longest = -EBADMSG;

    for (uint32_t state = 0, i = 0; state != STATE_NONE; i++) {
        if (may_end(automaton, state))
            longest = i;
        if (!text[i])
            return is_whole || automaton->states[state].n_edges == 0 ? longest : -EAGAIN;
        state = follow(automaton, state, (unsigned char)text[i]);
    }
    return longest;
}

int automaton_add_edge(struct automaton_builder *builder, struct character_range range,
                       const void *target_key, size_t size) {
    struct automaton *automaton = &builder->automaton;
    struct automaton_state *state = &automaton->states[automaton->n_states - 1];

    /* Surrogates are not characters, so no text could take such an edge. */
    if (range.first >= 0xd800 && range.last <= 0xdfff)
        return 0;

    int target = allowance_spend(builder->allowance, EDGE_STEPS + size / sizeof(uint32_t))
                     ?: intern(&builder->keys, target_key, size);
    if (target < 0)
        return target;
    if (target >= AUTOMATON_STATES_MAX)
        return -E2BIG;

    if (state->n_edges > 0) {
        struct automaton_edge *last = &automaton->edges[automaton->n_edges - 1];

        if (last->target == (uint32_t)target && last->range.last + 1 == range.first) {
            last->range.last = range.last;
            return 0;
        }
    }
    state->n_edges++;
    return ARRAY_APPEND(automaton->edges, automaton->n_edges,
                        (struct automaton_edge){range, (uint32_t)target});
}

/* Searches backwards from the states where a string may end. */
static int measure_distances(struct automaton *automaton) {
    struct automaton_state *states = automaton->states;
    struct arrival {
        uint32_t source, next; /* `next` is 1 more than the index of the target's next arrival */
    };
    _cleanup_free_ struct arrival *arrivals = calloc(automaton->n_edges + 1, sizeof(*arrivals));
    _cleanup_free_ uint32_t *heads = calloc(automaton->n_states + 1, sizeof(*heads));
    _cleanup_free_ uint32_t *queue = calloc(automaton->n_states + 1, sizeof(*queue));
    size_t n_queued = 0;

    if (!arrivals || !heads || !queue)
        return -ENOMEM;
    for (uint32_t i = 0; i < automaton->n_states; i++) {
        for (uint32_t e = states[i].first_edge; e < states[i].first_edge + states[i].n_edges; e++) {
            arrivals[e] = (struct arrival){i, heads[automaton->edges[e].target]};
            heads[automaton->edges[e].target] = e + 1;
        }
        if (states[i].distance == 0)
            queue[n_queued++] = i;
    }
    for (size_t i = 0; i < n_queued; i++)
        for (uint32_t a = heads[queue[i]]; a != 0; a = arrivals[a - 1].next) {
            uint32_t source = arrivals[a - 1].source;

            if (states[source].distance == DISTANCE_NONE) {
                states[source].distance = states[queue[i]].distance + 1;
                queue[n_queued++] = source;
            }
        }
    return 0;
}

static void drop_dead_edges(struct automaton *automaton) {
    uint32_t n_kept = 0;

    for (size_t i = 0; i < automaton->n_states; i++) {
        struct automaton_state *state = &automaton->states[i];
        uint32_t first = n_kept;

        for (uint32_t e = state->first_edge; e < state->first_edge + state->n_edges; e++)
            if (automaton->states[automaton->edges[e].target].distance != DISTANCE_NONE)
                automaton->edges[n_kept++] = automaton->edges[e];
        state->first_edge = first;
        state->n_edges = n_kept - first;
    }
    automaton->n_edges = n_kept;
}

static void builder_done(struct automaton_builder *builder) {
    automaton_done(&builder->automaton);
    intern_table_done(&builder->keys);
}

int automaton_build(const void *start_key, size_t size, automaton_expander *expand, void *userdata,
                    struct work_allowance *allowance, struct automaton *ret) {
    _cleanup_(builder_done) struct automaton_builder builder = {.allowance = allowance};
    _cleanup_buffer_ struct buffer key = {0};
    struct automaton *automaton = &builder.automaton;

    if (allowance_spend(allowance, EDGE_STEPS) < 0)
        return -E2BIG;
    if (intern(&builder.keys, start_key, size) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < builder.keys.count; i++) {
        const struct automaton_state state = {(uint32_t)automaton->n_edges, 0, DISTANCE_NONE};
        const void *stored = intern_key(&builder.keys, i, &size);

        buffer_truncate(&key, 0);
        buffer_append(&key, stored, size);
        if (key.failed || ARRAY_APPEND(automaton->states, automaton->n_states, state) < 0)
            return -ENOMEM;

        int r = expand(&builder, key.data, size, userdata);
        if (r < 0)
            return r;
        if (r > 0)
            automaton->states[i].distance = 0;
    }
    if (measure_distances(automaton) < 0)
        return -ENOMEM;
    drop_dead_edges(automaton);

    automaton_done(ret);
    *ret = TAKE_VALUE(*automaton, (struct automaton){0});
    return 0;
}

struct product {
    const struct automaton *a, *b;
    bool subtracts;
    struct work_allowance *allowance;
};

/* A key is a state of each automaton. When subtracting, the second may be STATE_NONE. */
static int expand_product(struct automaton_builder *builder, const void *key, _unused_ size_t size,
                          void *userdata) {
    const struct product *product = userdata;
    const uint32_t *pair = key;
    const struct automaton_edge *a;

    for (uint32_t first = 0; (a = automaton_edge_from(product->a, pair[0], first));) {
        struct character_range range = {MAX(first, a->range.first), a->range.last};
        const struct automaton_edge *b =
            pair[1] == STATE_NONE ? NULL : automaton_edge_from(product->b, pair[1], range.first);
        bool in_b = b && b->range.first <= range.first;
        const uint32_t target[] = {a->target, in_b ? b->target : STATE_NONE};

        if (b)
            range.last = MIN(range.last, in_b ? b->range.last : b->range.first - 1);
        int r = in_b || product->subtracts
                    ? automaton_add_edge(builder, range, target, sizeof(target))
                    : allowance_spend(product->allowance, 1);
        if (r < 0)
            return r;
        first = range.last + 1;
    }
    return may_end(product->a, pair[0]) && may_end(product->b, pair[1]) != product->subtracts;
}

static int combine(struct automaton *automaton, const struct automaton *other, bool subtracts,
                   struct work_allowance *allowance) {
    const uint32_t start[2] = {0};
    struct product product = {automaton, other, subtracts, allowance};

    return automaton_build(start, sizeof(start), expand_product, &product, allowance, automaton);
}

int automaton_intersect(struct automaton *automaton, const struct automaton *other,
                        struct work_allowance *allowance) {
    return combine(automaton, other, false, allowance);
}

int automaton_subtract(struct automaton *automaton, const struct automaton *other,
                       struct work_allowance *allowance) {
    return combine(automaton, other, true, allowance);
}

/* A key is the number of characters that are still needed. */
static int expand_length(struct automaton_builder *builder, const void *key, size_t size,
                         _unused_ void *userdata) {
    uint32_t n_needed = *(const uint32_t *)key, n_left = n_needed - (n_needed > 0);

    return automaton_add_edge(builder, (struct character_range){0, CODEPOINT_MAX}, &n_left, size)
               ?: n_needed == 0;
}

int automaton_of_length(uint32_t min_length, struct work_allowance *allowance,
                        struct automaton *ret) {
    return automaton_build(&min_length, sizeof(min_length), expand_length, NULL, allowance, ret);
}
