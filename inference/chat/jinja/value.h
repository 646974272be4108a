/* A template's values, which behave as Python's do. They live as long as their run. */
#pragma once

#include "common/json.h"
#include "inference/chat/jinja/run.h"
#include "inference/tokenizer/tokenizer.h"

enum value_type {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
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
        struct {
            struct value *items;
            size_t count;
        };
        struct dict *dict;
        const void *macro; /* only the interpreter looks inside; NULL for a built-in */
    };
};

/* Two lists, in order of insertion. */
struct dict {
    struct value keys, values;
};

#define UNDEFINED ((struct value){.type = VALUE_UNDEFINED})
#define NONE ((struct value){.type = VALUE_NONE})
#define EMPTY_LIST ((struct value){.type = VALUE_LIST, .items = NULL, .count = 0})
#define EMPTY_DICT ((struct dict){EMPTY_LIST, EMPTY_LIST})

/* run_fail() as an expression. */
#define value_fail(run, ...) (run_fail(run, __VA_ARGS__), UNDEFINED)

static inline struct value value_bool(bool truth) {
    return (struct value){.type = VALUE_BOOL, .integer = truth};
}

static inline struct value value_integer(int64_t integer) {
    return (struct value){.type = VALUE_INTEGER, .integer = integer};
}

static inline struct value value_float(double number) {
    return (struct value){.type = VALUE_FLOAT, .number = number};
}

static inline struct value value_string(struct string string) {
    return (struct value){.type = VALUE_STRING, .string = string};
}

/* These two borrow the bytes. */
struct value value_text(const char *text);
struct value value_markup(struct run *run, const char *bytes, size_t size);
/* Copies what was built with value_print(). */
struct value value_from_prompt(struct run *run, const struct prompt *prompt);
/* Borrows the strings. */
struct value value_from_json(struct run *run, const cJSON *json);
struct value value_new_dict(struct run *run);

/* Only for a list that began as EMPTY_LIST and has not been copied yet. */
void list_append(struct run *run, struct value *list, struct value item);
struct value *dict_find(struct run *run, const struct dict *dict, struct value key);
void dict_set(struct run *run, struct dict *dict, struct value key, struct value value);

const char *value_type_name(struct value value);
bool value_is_true(struct value value);
bool value_is_whole(struct value value); /* an integer or a bool */
bool value_is_number(struct value value);
double value_number(struct value value);
bool value_equal(struct run *run, struct value a, struct value b);
/* What a loop goes over: a list's items, a dict's keys, a string's characters. */
struct value value_to_list(struct run *run, struct value value);

struct string string_part(struct string string, size_t start, size_t end);
/* The offset of the character after the one at `offset`. A stray byte is a character. */
size_t string_next(struct string string, size_t offset);
size_t string_length(struct run *run, struct string string); /* in characters */
/* The offset of `needle`, from `start` on, or SIZE_MAX. */
size_t string_find(struct run *run, struct string string, size_t start, struct string needle);
