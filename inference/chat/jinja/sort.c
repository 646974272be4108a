#include "inference/chat/jinja/sort.h"

#include <string.h>

static int order_of_lists(struct jinja_run *run, const struct value_list *a,
                          const struct value_list *b) {
    int order = 0;

    if (!run_enter(run))
        return 0;
    for (size_t i = 0; order == 0 && i < MIN(a->count, b->count); i++)
        if (!value_equal(run, a->items[i], b->items[i]))
            order = value_order(run, a->items[i], b->items[i]);
    run_leave(run);
    return order ?: (a->count > b->count) - (a->count < b->count);
}

int value_order(struct jinja_run *run, struct value a, struct value b) {
    if (!run_charge(run, 1))
        return 0;
    if (value_is_number(a) && value_is_number(b))
        return (value_number(a) > value_number(b)) - (value_number(a) < value_number(b));
    if (a.type == VALUE_LIST && b.type == VALUE_LIST)
        return order_of_lists(run, a.list, b.list);
    if (a.type == VALUE_STRING && b.type == VALUE_STRING && run_charge(run, a.string.size))
        return memcmp(a.string.bytes, b.string.bytes, MIN(a.string.size, b.string.size))
                   ?: (a.string.size > b.string.size) - (a.string.size < b.string.size);

    run_fail(run, "cannot order %s and %s", value_type_name(a), value_type_name(b));
    return 0;
}

struct sorting {
    struct jinja_run *run;
    const struct value *items;
    bool reverse;
};

static int compare_positions(const void *a, const void *b, void *userdata) {
    const struct sorting *sorting = userdata;
    size_t i = *(const size_t *)a, j = *(const size_t *)b;
    int order = value_order(sorting->run, sorting->items[i], sorting->items[j]);

    return (sorting->reverse ? -order : order) ?: (i > j) - (i < j);
}

void sort_pairs(struct jinja_run *run, struct value_list *pairs, bool reverse) {
    size_t n_pairs = pairs->count / 2, *positions = run_alloc(run, n_pairs * sizeof(*positions));
    struct value_list sorted = {0};

    if (!positions)
        return;
    for (size_t i = 0; i < n_pairs; i++)
        positions[i] = 2 * i;
    qsort_r(positions, n_pairs, sizeof(*positions), compare_positions,
            &(struct sorting){run, pairs->items, reverse});
    for (size_t i = 0; i < n_pairs; i++)
        list_extend(run, &sorted, pairs->items + positions[i], 2);
    *pairs = sorted;
}

struct value_list sorted_dict(struct jinja_run *run, const struct value_list *dict) {
    struct value_list sorted = *dict;

    sort_pairs(run, &sorted, false);
    return sorted;
}
