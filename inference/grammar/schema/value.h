/* The types of JSON values, and how they are written. */
#pragma once

/* The most branches of one anyOf or oneOf, and the most optional properties of one object. */
#define SCHEMA_CHOICES_MAX 1000

enum value_type {
    TYPE_NULL = 1 << 0,
    TYPE_TRUE = 1 << 1,
    TYPE_FALSE = 1 << 2,
    TYPE_INTEGER = 1 << 3,
    TYPE_FRACTION = 1 << 4,
    TYPE_STRING = 1 << 5,
    TYPE_ARRAY = 1 << 6,
    TYPE_OBJECT = 1 << 7,
    TYPES_BOOLEAN = TYPE_TRUE | TYPE_FALSE,
    TYPES_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPES_ALL = 0xff,
};

/* How values are written, where a model's tool calls differ from JSON. A zeroed struct is JSON. */
struct value_syntax {
    /* If set, a string is plain text between two of these, with no escapes. Keys have no quotes and
     * come in alphabetical order, and there is no white space. */
    const char *quote;

    /* If set, the outermost object is a list of tags. Each member is tag_open, the key, tag_middle,
     * the value, a newline, tag_close and a newline. A value that is a string has no quotes. */
    const char *tag_open, *tag_middle, *tag_close;
};
