#include "inference/tokenizer/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/text.h"

/* Unicode's White_Space, which the models were trained with. PCRE2's \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define SYMBOL "[^" SPACE "\\p{L}\\p{N}]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CONTRACTION "'s|'t|'re|'ve|'m|'ll|'d"
#define NEWLINES "[" SPACE "]*[\\r\\n]+"
/* A run of white space leaves its last character to the word that follows. */
#define BLANKS "[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+"

/* Every character starts a match of each pattern. A failed branch scans only a run that the next
 * match or two consume, which keeps the whole linear. */
static const struct split_rule gpt2 = {
    .pattern = CONTRACTION "| ?\\p{L}+| ?\\p{N}+| ?" SYMBOL "+|" BLANKS,
};

/* Published as two passes: cut around each digit, then as GPT-2. So a digit ends the text. */
static const struct split_rule smollm = {
    .pattern = CONTRACTION "| ?\\p{L}+|\\p{N}| ?" SYMBOL "+|[" SPACE "]+(?=\\p{N})|" BLANKS,
};

#define LLAMA3_PATTERN \
    "(?i:" CONTRACTION ")|" LEAD "\\p{L}+|\\p{N}{1,3}| ?" SYMBOL "+[\\r\\n]*|" NEWLINES "|" BLANKS

static const struct split_rule llama3 = {LLAMA3_PATTERN, .whole_words = true, .add_bos = true};
static const struct split_rule glm4 = {LLAMA3_PATTERN, .whole_words = true};
static const struct split_rule dbrx = {.pattern = LLAMA3_PATTERN};

static const struct split_rule qwen2 = {
    .pattern =
        "(?i:" CONTRACTION ")|" LEAD "\\p{L}+|\\p{N}| ?" SYMBOL "+[\\r\\n]*|" NEWLINES "|" BLANKS,
};

/* As Qwen2, but combining marks belong to their word. */
static const struct split_rule qwen35 = {
    .pattern = "(?i:" CONTRACTION ")|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE
               "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" NEWLINES "|" BLANKS,
};

/* A word ends where lower case gives way to upper case. */
#define CASED_WORD "(?:" LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*)"

static const struct split_rule tekken = {
    .pattern = CASED_WORD "|\\p{N}| ?" SYMBOL "+[\\r\\n/]*|" NEWLINES "|" BLANKS,
    .whole_words = true,
    .add_bos = true,
};

static const struct split_rule gpt4o = {
    .pattern =
        CASED_WORD "(?i:" CONTRACTION ")?|\\p{N}{1,3}| ?" SYMBOL "+[\\r\\n/]*|" NEWLINES "|" BLANKS,
};

static const struct {
    const struct split_rule *rule;
    const char *names[9]; /* up to the first NULL */
} rule_names[] = {
    {&gpt2, {"gpt-2", "phi-2", "olmo", "mpt", "exaone4", "gigachat", "mellum", "trillion"}},
    {&smollm, {"smollm", "starcoder", "refact", "command-r", "exaone", "minerva-7b", "codeshell"}},
    {&llama3, {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2", "midm-2.0"}},
    {&glm4, {"glm4", "glm5"}},
    {&dbrx, {"dbrx", "smaug-bpe", "chatglm-bpe"}},
    {&qwen2, {"qwen2", "deepseek-r1-qwen", "hunyuan", "stablelm2", "megrez", "solar-open"}},
    {&qwen35, {"qwen35"}},
    {&tekken, {"tekken", "pixtral"}},
    {&gpt4o, {"gpt-4o", "llama4", "minimax-m2"}},
};

struct splitter {
    pcre2_code *code;
    pcre2_match_context *context;
};

DEFINE_CLEANUP(struct splitter *, splitter_free);

static void match_data_freep(pcre2_match_data **match) {
    pcre2_match_data_free(*match);
}

const struct split_rule *split_rule_find(const char *name) {
    for (size_t i = 0; i < ELEMENTSOF(rule_names); i++)
        for (const char *const *known = rule_names[i].names; *known; known++)
            if (streq(*known, name))
                return rule_names[i].rule;
    return NULL;
}

int splitter_new(const struct split_rule *rule, struct splitter **ret) {
    PCRE2_SIZE offset;
    int problem;

    _cleanup_(splitter_freep) struct splitter *splitter = calloc(1, sizeof(*splitter));
    if (!splitter)
        return -ENOMEM;

    splitter->code = pcre2_compile((PCRE2_SPTR)rule->pattern, PCRE2_ZERO_TERMINATED,
                                   PCRE2_UTF | PCRE2_ANCHORED, &problem, &offset, NULL);
    splitter->context = pcre2_match_context_create(NULL);
    if (!splitter->code || !splitter->context)
        return -ENOMEM;

    /* Backtracking over one very long run is linear, and must not be taken for a runaway. */
    (void)pcre2_set_match_limit(splitter->context, UINT32_MAX);
    /* Where executable memory is forbidden, the interpreter serves. */
    (void)pcre2_jit_compile(splitter->code, PCRE2_JIT_COMPLETE);

    *ret = TAKE_PTR(splitter);
    return 0;
}

void splitter_free(struct splitter *splitter) {
    if (!splitter)
        return;

    pcre2_code_free(splitter->code);
    pcre2_match_context_free(splitter->context);
    free(splitter);
}

static size_t end_of_valid_text(const char *text, size_t size, size_t start) {
    uint32_t codepoint;

    for (int n; start < size && (n = utf8_decode(text + start, size - start, &codepoint)) > 0;)
        start += (size_t)n;
    return start;
}

int splitter_run(const struct splitter *splitter, const char *text, size_t size,
                 int (*visit)(const char *word, size_t size, void *userdata), void *userdata) {
    _cleanup_(match_data_freep) pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match)
        return -ENOMEM;

    for (size_t start = 0, valid_end = 0, word_size; start < size; start += word_size) {
        /* PCRE2's own check would read the rest of the text again for each word. */
        if (start >= valid_end)
            valid_end = end_of_valid_text(text, size, start);

        word_size = 1;
        if (start < valid_end) {
            if (pcre2_match(splitter->code, (PCRE2_SPTR)text + start, valid_end - start, 0,
                            PCRE2_NO_UTF_CHECK, match, splitter->context) < 0)
                return -ENOMEM;
            word_size = pcre2_get_ovector_pointer(match)[1];
        }

        int r = visit(text + start, word_size, userdata);
        if (r < 0)
            return r;
    }
    return 0;
}
