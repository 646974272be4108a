/* The rules that cut text into words before byte-level BPE merges within each. */
#pragma once

#include "common/error.h"

struct split_rule {
    const char *pattern;
    bool whole_words; /* a word that is in the vocabulary is taken without merging */
    bool add_bos;     /* unless the file says otherwise */
};

/* By the value of tokenizer.ggml.pre. NULL if it is not known. */
const struct split_rule *split_rule_find(const char *name);

struct splitter;

int splitter_new(const struct split_rule *rule, struct splitter **ret);
void splitter_free(struct splitter *splitter);

/* Shows `visit` each word in turn, and stops at its first error. A byte that is not part of a
 * character is a word. */
int splitter_run(const struct splitter *splitter, const char *text, size_t size,
                 int (*visit)(const char *word, size_t size, void *userdata), void *userdata);
