/* A pattern's tree becomes a list of instructions, in which a text may be at several places at
 * once. Each set of places then becomes one state of the automaton. */

#include "inference/grammar/regex.h"

#include <ctype.h>

#include "common/array.h"
#include "common/text.h"
#include "inference/grammar/regex-syntax.h"

#define INSTRUCTION_STEPS 16

struct instruction {
    enum {
        DO_FAIL,
        DO_ACCEPT,
        DO_READ,  /* a character of the set */
        DO_SPLIT, /* go on at both `next` and `other` */
        DO_AT_START,
        DO_PAST_START,
        DO_AT_END,
    } kind;
    uint32_t next, other;
    struct character_set set;
    uint32_t visits[2]; /* the last search that came here before a $, and after one */
};

/* The first instructions of every program. From PLACE_MATCHED, any rest of the text is accepted. */
enum {
    PLACE_FAIL,
    PLACE_ACCEPT,
    PLACE_MATCHED,
    PLACE_READ_REST,
};

struct place_list {
    uint32_t *places;
    size_t count, capacity;
};

struct regex_program {
    struct regex_tree tree;
    struct instruction *instructions;
    size_t n_instructions;
    unsigned n_open_loops;

    uint32_t n_searches;
    struct place_list pending; /* twice a place, plus 1 after a $ */
    struct place_list key;     /* whether the text may end, and then the places that read */

    struct work_allowance *allowance;
    struct error *error;
    int status; /* the first failure; after it, emit() gives PLACE_FAIL */
};

static void program_done(struct regex_program *program) {
    regex_tree_done(&program->tree);
    free(program->instructions);
    free(program->pending.places);
    free(program->key.places);
}

static void note(struct regex_program *program, int r) {
    program->status = program->status ?: r;
}

static void push(struct regex_program *program, struct place_list *list, uint32_t place) {
    note(program, ARRAY_RESERVE(list->places, list->capacity, list->count + 1));
    if (program->status == 0)
        list->places[list->count++] = place;
}

/* From instructions to an automaton */

static int compare_places(const void *a, const void *b) {
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

/* Follows the pending places as far as they go without reading, and leaves the result in `key`. */
static int settle(struct regex_program *program, bool at_start) {
    struct place_list *pending = &program->pending, *key = &program->key;

    program->n_searches++;
    key->count = 0;
    push(program, key, false);
    while (pending->count > 0 && program->status == 0) {
        uint32_t item = pending->places[--pending->count], ended = item % 2;
        struct instruction *instruction = &program->instructions[item / 2];

        note(program, allowance_spend(program->allowance, 1));
        if (instruction->visits[ended] == program->n_searches)
            continue;
        instruction->visits[ended] = program->n_searches;

        if (instruction->kind == DO_ACCEPT)
            key->places[0] = true;
        if (instruction->kind == DO_READ && !ended)
            push(program, key, item / 2);
        if (instruction->kind == DO_SPLIT)
            push(program, pending, 2 * instruction->other + ended);
        if (instruction->kind == DO_SPLIT ||
            instruction->kind == (at_start ? DO_AT_START : DO_PAST_START))
            push(program, pending, 2 * instruction->next + ended);
        if (instruction->kind == DO_AT_END)
            push(program, pending, 2 * instruction->next + 1);
    }
    if (program->status < 0)
        return program->status;

    qsort(key->places + 1, key->count - 1, sizeof(*key->places), compare_places);
    if (key->count > 1 && key->places[1] == PLACE_READ_REST)
        key->count = 2;
    return 0;
}

/* Returns whether the set has range->first, and shortens the range to where that stays so. */
static bool set_has(const struct regex_tree *tree, struct character_set set,
                    struct character_range *range) {
    size_t low = set.first, end = low + set.count;

    for (size_t high = end; low < high;) {
        size_t middle = (low + high) / 2;

        if (tree->ranges[middle].last < range->first)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == end)
        return false;

    bool has = tree->ranges[low].first <= range->first;
    range->last = MIN(range->last, has ? tree->ranges[low].last : tree->ranges[low].first - 1);
    return has;
}

static int expand_places(struct automaton_builder *builder, const void *key, size_t size,
                         void *userdata) {
    struct regex_program *program = userdata;
    const uint32_t *places = key;
    size_t n_places = size / sizeof(*places);

    for (uint32_t first = 0; first <= CODEPOINT_MAX && program->status == 0;) {
        struct character_range range = {first, CODEPOINT_MAX};

        note(program, allowance_spend(program->allowance, n_places));
        for (size_t i = 1; i < n_places; i++)
            if (set_has(&program->tree, program->instructions[places[i]].set, &range))
                push(program, &program->pending, 2 * program->instructions[places[i]].next);
        if (program->pending.count > 0 && settle(program, false) == 0)
            note(program, automaton_add_edge(builder, range, program->key.places,
                                             program->key.count * sizeof(*places)));
        first = range.last + 1;
    }
    return program->status ?: (int)places[0];
}

static int determinize(struct regex_program *program, uint32_t place, bool at_start,
                       struct automaton *ret) {
    push(program, &program->pending, 2 * place);
    return settle(program, at_start)
               ?: automaton_build(program->key.places, program->key.count * sizeof(uint32_t),
                                  expand_places, program, program->allowance, ret);
}

/* From a tree to instructions. Each function is given the place that comes after its part of the
 * pattern, and returns the place where that part starts. */

static uint32_t emit(struct regex_program *program, struct instruction instruction) {
    note(program, allowance_spend(program->allowance, INSTRUCTION_STEPS));
    if (program->status == 0)
        note(program, ARRAY_APPEND(program->instructions, program->n_instructions, instruction));
    return program->status == 0 ? (uint32_t)program->n_instructions - 1 : PLACE_FAIL;
}

static uint32_t emit_split(struct regex_program *program, uint32_t next, uint32_t other) {
    return emit(program, (struct instruction){DO_SPLIT, next, other});
}

static uint32_t emit_range(struct regex_program *program, struct character_range range,
                           uint32_t next) {
    struct regex_tree *tree = &program->tree;
    const struct character_set set = {(uint32_t)tree->n_ranges, 1};

    note(program, ARRAY_APPEND(tree->ranges, tree->n_ranges, range));
    return emit(program, (struct instruction){DO_READ, next, .set = set});
}

static void patch(struct regex_program *program, uint32_t split, uint32_t other) {
    if (program->status == 0)
        program->instructions[split].other = other;
}

/* Emits an automaton for the whole rest of the text. */
static uint32_t emit_automaton(struct regex_program *program, const struct automaton *automaton) {
    uint32_t end = emit(program, (struct instruction){DO_AT_END, PLACE_ACCEPT}), base = end + 1;

    for (size_t i = 0; i < automaton->n_states; i++)
        (void)emit_split(program, automaton->states[i].distance == 0 ? end : PLACE_FAIL, 0);
    for (uint32_t i = 0; i < automaton->n_states; i++) {
        const struct automaton_state *state = &automaton->states[i];
        uint32_t edges = PLACE_FAIL;

        for (size_t e = state->first_edge; e < state->first_edge + state->n_edges; e++)
            edges = emit_split(
                program, edges,
                emit_range(program, automaton->edges[e].range, base + automaton->edges[e].target));
        patch(program, base + i, edges);
    }
    return base;
}

static uint32_t emit_node(struct regex_program *program, int index, uint32_t next);

/* The rest of the text must match both the look-ahead and the rest of the pattern, so the two are
 * combined as automata. That needs the rest of the pattern to be complete, which it is not inside
 * a loop. Either may hold a ^, so there is one result for the start of the text and one for later.
 */
static uint32_t emit_look_ahead(struct regex_program *program, const struct regex_node *node,
                                uint32_t next) {
    uint32_t ahead = emit_node(program, node->left, PLACE_MATCHED), both = PLACE_FAIL;

    if (program->n_open_loops > 0 && program->status == 0)
        note(program, error_set(program->error, EINVAL, "it has a look-ahead inside a * or a +"));
    for (int at_start = 0; at_start < 2 && program->status == 0; at_start++) {
        _cleanup_automaton_ struct automaton rest = {0}, condition = {0};

        int r = determinize(program, next, at_start, &rest)
                    ?: determinize(program, ahead, at_start, &condition);
        if (r == 0)
            r = node->kind == REGEX_AHEAD
                    ? automaton_intersect(&rest, &condition, program->allowance)
                    : automaton_subtract(&rest, &condition, program->allowance);
        note(program, r);

        const struct instruction guard = {at_start ? DO_AT_START : DO_PAST_START,
                                          emit_automaton(program, &rest)};
        both = emit_split(program, both, emit(program, guard));
    }
    return both;
}

static uint32_t emit_repeat(struct regex_program *program, const struct regex_node *node,
                            uint32_t next) {
    uint32_t place = next;

    if (node->max == REPEAT_ENDLESS) {
        place = emit_split(program, next, PLACE_FAIL);
        program->n_open_loops++;
        patch(program, place, emit_node(program, node->left, place));
        program->n_open_loops--;
    } else {
        for (uint32_t i = node->min; i < node->max && program->status == 0; i++)
            place = emit_split(program, next, emit_node(program, node->left, place));
    }
    for (uint32_t i = 0; i < node->min && program->status == 0; i++)
        place = emit_node(program, node->left, place);
    return place;
}

static uint32_t emit_node(struct regex_program *program, int index, uint32_t next) {
    const struct regex_node *nodes = program->tree.nodes, *node = &nodes[index];
    uint32_t others = PLACE_FAIL;

    note(program, allowance_spend(program->allowance, 1));
    if (program->status < 0)
        return PLACE_FAIL;

    switch (node->kind) {
    case REGEX_SET:
        return emit(program, (struct instruction){DO_READ, next, .set = node->set});
    case REGEX_SEQUENCE:
        for (; nodes[index].kind == REGEX_SEQUENCE; index = nodes[index].left)
            next = emit_node(program, nodes[index].right, next);
        return next;
    case REGEX_CHOICE:
        for (; nodes[index].kind == REGEX_CHOICE; index = nodes[index].left)
            others = emit_split(program, others, emit_node(program, nodes[index].right, next));
        return emit_split(program, others, emit_node(program, index, next));
    case REGEX_REPEAT:
        return emit_repeat(program, node, next);
    case REGEX_START:
        return emit(program, (struct instruction){DO_AT_START, next});
    case REGEX_END:
        return emit(program, (struct instruction){DO_AT_END, next});
    case REGEX_AHEAD:
    case REGEX_NOT_AHEAD:
        return emit_look_ahead(program, node, next);
    default:
        return next;
    }
}

int regex_compile(const char *pattern, struct work_allowance *allowance, struct automaton *ret,
                  struct error *error) {
    _cleanup_(program_done) struct regex_program program = {.allowance = allowance, .error = error};
    const struct character_range any = {0, CODEPOINT_MAX};

    int root = regex_parse(pattern, allowance, &program.tree, error);
    if (root < 0)
        return root;

    (void)emit(&program, (struct instruction){DO_FAIL});
    (void)emit(&program, (struct instruction){DO_ACCEPT});
    (void)emit_split(&program, PLACE_ACCEPT, PLACE_READ_REST);
    (void)emit_range(&program, any, PLACE_MATCHED);

    uint32_t search = emit_split(&program, emit_node(&program, root, PLACE_MATCHED), PLACE_FAIL);
    patch(&program, search, emit_range(&program, any, search));
    return determinize(&program, search, true, ret);
}

int regex_require(struct automaton *automaton, const char *pattern,
                  struct work_allowance *allowance, struct error *error) {
    _cleanup_automaton_ struct automaton other = {0};

    return regex_compile(pattern, allowance, &other, error)
               ?: automaton_intersect(automaton, &other, allowance);
}

int regex_forbid(struct automaton *automaton, const char *pattern, struct work_allowance *allowance,
                 struct error *error) {
    _cleanup_automaton_ struct automaton other = {0};

    return regex_compile(pattern, allowance, &other, error)
               ?: automaton_subtract(automaton, &other, allowance);
}

/* A state of a list of words: the sorted words from `first` to `end` share their first bytes. */
struct word_run {
    size_t first, end, n_shared;
};

static int expand_words(struct automaton_builder *builder, const void *key, size_t size,
                        void *userdata) {
    const char *const *words = userdata;
    const struct word_run *run = key;
    bool may_end = false;

    for (size_t i = run->first; i < run->end;) {
        const char *rest = words[i] + run->n_shared;
        struct word_run next = {i, i + 1, run->n_shared};
        uint32_t c;

        i++;
        may_end |= !*rest;
        int n_bytes = *rest ? utf8_decode(rest, strnlen(rest, 4), &c) : 0;
        if (n_bytes <= 0)
            continue;
        while (i < run->end && strncmp(words[i] + run->n_shared, rest, (size_t)n_bytes) == 0)
            next.end = ++i;
        next.n_shared += (size_t)n_bytes;

        int r = automaton_add_edge(builder, (struct character_range){c, c}, &next, size);
        if (r < 0)
            return r;
    }
    return may_end;
}

static int compare_words(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int automaton_of_words(const char **words, size_t n_words, struct work_allowance *allowance,
                       struct automaton *ret) {
    const struct word_run all = {0, n_words, 0};

    for (size_t i = 0; i < n_words; i++)
        if (allowance_spend(allowance, 1 + strlen(words[i])) < 0)
            return -E2BIG;
    if (n_words > 1)
        qsort((void *)words, n_words, sizeof(*words), compare_words);
    return automaton_build(&all, sizeof(all), expand_words, (void *)words, allowance, ret);
}

void regex_escape(const char *text, struct buffer *out) {
    for (; *text; text++) {
        if (ispunct((unsigned char)*text))
            buffer_putc(out, '\\');
        buffer_putc(out, *text);
    }
}
