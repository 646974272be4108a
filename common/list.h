/* An intrusive, circular, doubly linked list. A link that is in no list points at itself. */
#pragma once

#include "common/macro.h"

struct list {
    struct list *prev, *next;
};

static inline void list_init(struct list *list) {
    list->prev = list->next = list;
}

static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

/* Inserts link before `position`. Before the head is the end of the list. */
static inline void list_insert_before(struct list *position, struct list *link) {
    link->prev = position->prev;
    link->next = position;
    position->prev->next = link;
    position->prev = link;
}

static inline void list_remove(struct list *link) {
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

/* The body may remove and free `item`, but no other element.
 * NOLINTBEGIN(bugprone-macro-parentheses) */
#define LIST_FOREACH(type, item, head, member)                                                   \
    for (type * item, *item##_next_ = list_entry_((head), (head)->next, offsetof(type, member)); \
         ((item) = item##_next_) &&                                                              \
         (item##_next_ = list_entry_((head), (item)->member.next, offsetof(type, member)), true);)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void *list_entry_(const struct list *head, struct list *link, size_t offset) {
    return link == head ? NULL : (char *)link - offset;
}
