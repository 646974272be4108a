/* A template's values, as plain data. value.h has the operations on them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum value_type {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE, /* has members as a dict does, but is no collection */
    VALUE_MACRO,
};

/* Not terminated. */
struct string {
    const char *bytes;
    const char *is_markup; /* a flag for each byte, or NULL if none is */
    size_t size;
};

struct value {
    enum value_type type;
    union {
        int64_t integer; /* a bool's too */
        double number;
        struct string string;
        struct value_list *list; /* a dict's and a namespace's too */
        const void *macro;       /* only the interpreter looks inside; NULL for a built-in */
    };
};

/* A zeroed struct is empty. A dict holds keys and values in turn, in order of insertion. */
struct value_list {
    struct value *items;
    size_t count, capacity;

    /* The collector's. */
    struct value_list *next, *moved;
    bool is_changed;
};
