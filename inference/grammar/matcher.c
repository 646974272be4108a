#include "inference/grammar/matcher.h"

#include "common/array.h"
#include "inference/grammar/spelling.h"

/* Where a text can be read in more ways than this, the others are dropped. That only narrows what
 * the model may write: each way that is kept still leads to an end. */
#define THREADS_MAX 2048

/* A call of a rule that has not returned. Frames are interned, so a stack is one number. */
struct frame {
    node_id next;
    uint32_t count;  /* the caller's */
    uint32_t caller; /* as thread.frame */
    uint32_t depth;
};

/* One way to read the text so far. A state is a sorted list of these, compared as bytes. */
struct thread {
    node_id node;   /* one that reads a byte, or NODE_RETURN at the end of the text */
    uint32_t frame; /* 1 more than the frame's number, or 0 outside any rule */
    uint32_t count; /* of the counting nodes that this call has passed */

    /* Inside a node that reads characters. */
    uint32_t state, length;
    uint8_t n_pending, pending[SPELLING_MAX_BYTES - 1];
};

static struct frame frame_of(const struct matcher *matcher, uint32_t frame) {
    if (frame == 0)
        return (struct frame){0};
    return *(const struct frame *)intern_key(&matcher->frames, frame - 1, NULL);
}

static void add_thread(struct matcher *matcher, struct thread thread) {
    if (matcher->n_threads < THREADS_MAX)
        matcher->threads[matcher->n_threads++] = thread;
}

/* Adds a thread for each place that the node leads to without reading. */
static void enter(struct matcher *matcher, node_id id, uint32_t frame, uint32_t count) {
    const struct grammar *grammar = matcher->grammar;

    while (matcher->n_threads < THREADS_MAX) {
        const struct grammar_node *node = &grammar->nodes[id];
        struct frame top = frame_of(matcher, frame);

        if (top.depth + node->depth > GRAMMAR_DEPTH_MAX)
            return;
        switch (node->kind) {
        case NODE_KIND_RETURN:
            if (frame == 0) {
                add_thread(matcher, (struct thread){NODE_RETURN});
                return;
            }
            id = top.next;
            count = top.count;
            frame = top.caller;
            continue;
        case NODE_KIND_SPLIT:
            enter(matcher, node->other, frame, count);
            break;
        case NODE_KIND_CALL: {
            const struct frame call = {node->next, count, frame, top.depth + 1};
            int number = intern(&matcher->frames, &call, sizeof(call));
            if (number < 0) {
                matcher->status = number;
                return;
            }
            id = node->other;
            count = 0;
            frame = (uint32_t)number + 1;
            continue;
        }
        case NODE_KIND_COUNT:
            if (count++ >= node->limit)
                return;
            break;
        default:
            add_thread(matcher, (struct thread){id, frame, count});
            if (node->kind == NODE_KIND_BYTE ||
                grammar->automata[node->other].states[0].distance > 0)
                return;
        }
        id = node->next;
    }
}

/* The edge for some character in the range after which the string can end in time, or NULL. */
static const struct automaton_edge *find_edge(const struct automaton *automaton, uint32_t state,
                                              struct character_range range, uint32_t n_left) {
    const struct automaton_edge *edge;

    while ((edge = automaton_edge_from(automaton, state, range.first)) &&
           edge->range.first <= range.last) {
        if (automaton->states[edge->target].distance < n_left)
            return edge;
        if (edge->range.last >= range.last)
            break;
        range.first = edge->range.last + 1;
    }
    return NULL;
}

static void read_character_byte(struct matcher *matcher, const struct grammar_node *node,
                                struct thread thread, uint8_t byte) {
    const struct automaton *automaton = &matcher->grammar->automata[node->other];
    const struct automaton_edge *edge = NULL;
    uint8_t bytes[SPELLING_MAX_BYTES];

    memcpy(bytes, thread.pending, sizeof(thread.pending));
    bytes[thread.n_pending] = byte;
    struct partial_character spelling =
        spelling_read(bytes, thread.n_pending + 1U, node->kind == NODE_KIND_JSON_STRING);
    for (size_t i = 0; i < spelling.n_ranges && !edge; i++)
        edge = find_edge(automaton, thread.state, spelling.ranges[i], node->limit - thread.length);
    if (!edge)
        return;

    if (!spelling.is_whole) {
        thread.pending[thread.n_pending++] = byte;
        add_thread(matcher, thread);
        return;
    }
    /* A length that nothing limits is not counted, so that a long string stays in one state. */
    add_thread(matcher, (struct thread){thread.node, thread.frame, thread.count, edge->target,
                                        thread.length + (node->limit != LIMIT_NONE)});
    if (automaton->states[edge->target].distance == 0)
        enter(matcher, node->next, thread.frame, thread.count);
}

static int compare_threads(const void *a, const void *b) {
    return memcmp(a, b, sizeof(struct thread));
}

/* Makes a state of the threads that have been added. */
static int32_t take_threads(struct matcher *matcher) {
    struct thread *threads = matcher->threads;
    size_t n = 0, n_states = matcher->states.count;

    qsort(threads, matcher->n_threads, sizeof(*threads), compare_threads);
    for (size_t i = 0; i < matcher->n_threads; i++)
        if (n == 0 || compare_threads(&threads[n - 1], &threads[i]) != 0)
            threads[n++] = threads[i];
    matcher->n_threads = 0;

    int state = matcher->status
                    ?: ARRAY_RESERVE(matcher->steps, matcher->steps_capacity, n_states + 1)
                    ?: intern(&matcher->states, threads, n * sizeof(*threads));
    if (state < 0) {
        matcher->status = state;
        return STATE_REJECTED;
    }
    if ((size_t)state == n_states)
        memset(matcher->steps[state], n == 0 ? STATE_REJECTED : -1, sizeof(*matcher->steps));
    return state;
}

static const struct thread *threads_of(const struct matcher *matcher, int32_t state,
                                       size_t *ret_count) {
    const struct thread *threads = intern_key(&matcher->states, (size_t)state, ret_count);

    *ret_count /= sizeof(*threads);
    return threads;
}

int32_t matcher_work_out_step(struct matcher *matcher, int32_t state, uint8_t byte) {
    size_t n_threads;

    if (matcher->status < 0)
        return STATE_REJECTED;

    const struct thread *threads = threads_of(matcher, state, &n_threads);
    for (size_t i = 0; i < n_threads; i++) {
        const struct grammar_node *node = &matcher->grammar->nodes[threads[i].node];

        if (node->kind == NODE_KIND_TEXT || node->kind == NODE_KIND_JSON_STRING)
            read_character_byte(matcher, node, threads[i], byte);
        else if (node->kind == NODE_KIND_BYTE && node->byte == byte)
            enter(matcher, node->next, threads[i].frame, threads[i].count);
    }

    int32_t next = matcher->n_threads > 0 ? take_threads(matcher) : STATE_REJECTED;
    matcher->steps[state][byte] = next;
    return next;
}

int32_t matcher_init(struct matcher *matcher, const struct grammar *grammar) {
    matcher->grammar = grammar;
    matcher->threads = malloc(THREADS_MAX * sizeof(*matcher->threads));
    if (!matcher->threads)
        return -ENOMEM;

    (void)take_threads(matcher); /* STATE_REJECTED has none */
    enter(matcher, grammar->start, 0, 0);
    int32_t state = take_threads(matcher);
    return matcher->status ?: state;
}

void matcher_done(struct matcher *matcher) {
    intern_table_done(&matcher->states);
    intern_table_done(&matcher->frames);
    free(matcher->steps);
    free(matcher->threads);
}

int32_t matcher_read(struct matcher *matcher, int32_t state, const char *text, size_t size) {
    for (size_t i = 0; i < size && state != STATE_REJECTED; i++)
        state = matcher_step(matcher, state, (uint8_t)text[i]);
    return state;
}

bool matcher_may_end(const struct matcher *matcher, int32_t state) {
    size_t n_threads = 0;
    const struct thread *threads =
        matcher->status < 0 ? NULL : threads_of(matcher, state, &n_threads);

    for (size_t i = 0; i < n_threads; i++)
        if (threads[i].node == NODE_RETURN)
            return true;
    return false;
}

size_t matcher_size_bytes(const struct matcher *matcher) {
    return matcher->states.count * sizeof(*matcher->steps) + matcher->states.bytes.size;
}

int32_t matcher_forget(struct matcher *matcher, int32_t state) {
    size_t n_threads;
    const struct thread *threads = threads_of(matcher, state, &n_threads);

    memcpy(matcher->threads, threads, n_threads * sizeof(*threads));
    intern_table_done(&matcher->states);
    (void)take_threads(matcher);
    matcher->n_threads = n_threads;
    return take_threads(matcher);
}

int grammar_matches(const struct grammar *grammar, const char *text, size_t size) {
    _cleanup_(matcher_done) struct matcher matcher = {0};

    int32_t state = matcher_init(&matcher, grammar);
    if (state < 0)
        return state;
    state = matcher_read(&matcher, state, text, size);
    return matcher.status ?: matcher_may_end(&matcher, state);
}
