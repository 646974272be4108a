/* A template's values, which behave as Python's do. Their memory is their run's. */
#pragma once

#include "common/json.h"
#include "inference/chat/jinja/run.h"
#include "inference/tokenizer/tokenizer.h"

#define UNDEFINED ((struct value){.type = VALUE_UNDEFINED})
#define NONE ((struct value){.type = VALUE_NONE})
#define BUILT_IN ((struct value){.type = VALUE_MACRO, .macro = NULL})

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
struct value value_markup(struct jinja_run *run, const char *bytes, size_t size);
/* Copies what was built with value_print(), which the caller must then free. */
struct value value_from_prompt(struct jinja_run *run, const struct prompt *prompt);
/* Borrows the strings. */
struct value value_from_json(struct jinja_run *run, const cJSON *json);
/* Takes over the items of `contents`. */
struct value value_container(struct jinja_run *run, enum value_type type,
                             struct value_list contents);
#define value_list(run, contents) value_container(run, VALUE_LIST, contents)

static inline bool value_has_list(struct value value) {
    return value.type == VALUE_LIST || value.type == VALUE_DICT || value.type == VALUE_NAMESPACE;
}

void list_append(struct jinja_run *run, struct value_list *list, struct value item);
void list_extend(struct jinja_run *run, struct value_list *list, const struct value *items,
                 size_t count);
/* Returns the value that belongs to the key, or NULL. */
struct value *dict_find(struct jinja_run *run, const struct value_list *dict, struct value key);
void dict_set(struct jinja_run *run, struct value_list *dict, struct value key, struct value value);

const char *value_type_name(struct value value);
bool value_is_true(struct value value);
bool value_is_whole(struct value value); /* an integer or a bool */
bool value_is_number(struct value value);
double value_number(struct value value);
bool value_equal(struct jinja_run *run, struct value a, struct value b);
/* A copy of what a loop goes over: a list's items, a dict's keys, a string's characters. */
struct value_list value_items(struct jinja_run *run, struct value value);

struct string string_part(struct string string, size_t start, size_t end);
/* The offset of the character after the one at `offset`. A stray byte is a character. */
size_t string_next(struct string string, size_t offset);
size_t string_length(struct jinja_run *run, struct string string); /* in characters */
/* The offset of `needle`, from `start` on, or SIZE_MAX. */
size_t string_find(struct jinja_run *run, struct string string, size_t start, struct string needle);
