/* Loads a tokenizer from a file's keys, and answers questions about single tokens. */
#include <ctype.h>

#include "common/text.h"
#include "inference/tokenizer/special.h"
#include "inference/tokenizer/vocabulary.h"

/* What a bad file may cost: about four times the largest published vocabulary. */
#define TOKENS_MAX (1 << 20)
#define MERGES_MAX (1 << 21)

/* As numbered in the file. */
enum token_type {
    TYPE_NORMAL = 1,
    TYPE_UNKNOWN,
    TYPE_CONTROL,
    TYPE_USER_DEFINED,
    TYPE_UNUSED,
    TYPE_BYTE,
};

/* The inverse of byte_to_character(), or -1. */
static int character_to_byte(uint32_t character) {
    if (character < 0x100)
        return (int)character;
    if (character <= 0x120)
        return (int)character - 0x100;
    if (character <= 0x142)
        return (int)character - 0x121 + 0x7f;
    return character == 0x143 ? 0xad : -1;
}

/* The unspell functions write no more bytes than they read, and return where they stopped. */
static char *unspell_bpe(struct gguf_string spelling, char *out) {
    const uint8_t *in = (const uint8_t *)spelling.data;

    for (size_t i = 0; i < spelling.size; i++) {
        int byte = -1;

        if ((in[i] & 0xe0) == 0xc0 && i + 1 < spelling.size)
            byte = character_to_byte((in[i] & 0x1fU) << 6 | (in[i + 1] & 0x3fU));
        *out++ = (char)(byte < 0 ? in[i] : byte);
        i += byte >= 0;
    }
    return out;
}

static char *unspell_sentencepiece(struct gguf_string spelling, char *out) {
    const size_t space_size = strlen(SENTENCEPIECE_SPACE);

    for (size_t i = 0; i < spelling.size;) {
        bool is_space = spelling.size - i >= space_size &&
                        memcmp(spelling.data + i, SENTENCEPIECE_SPACE, space_size) == 0;

        *out++ = (char)(is_space ? ' ' : spelling.data[i]);
        i += is_space ? space_size : 1;
    }
    return out;
}

/* The value of a spelling like <0x0A>, or -1. */
static int byte_token_value(struct gguf_string spelling) {
    const char *text = spelling.data;

    if (spelling.size != 6 || memcmp(text, "<0x", 3) != 0 || !isxdigit((uint8_t)text[3]) ||
        !isxdigit((uint8_t)text[4]) || text[5] != '>')
        return -1;
    return (int)strtol(text + 3, NULL, 16);
}

static bool piece_spans_words(const char *piece, const char *end) {
    for (; piece + 1 < end; piece++)
        if (piece[0] != ' ' && piece[1] == ' ')
            return true;
    return false;
}

/* Converters disagree on whether <tool_call>, and even <|im_start|>, is a control token. Whatever
 * a file says, an added token in brackets is structure, which a message must not forge. */
static bool is_bracketed(struct gguf_string spelling) {
    if (spelling.size < 3)
        return false;

    char first = spelling.data[0], last = spelling.data[spelling.size - 1];
    return (first == '<' && last == '>') || (first == '[' && last == ']');
}

static void added_tokens_add(struct added_tokens *added, struct gguf_string spelling, int32_t id) {
    if (spelling.size == 0)
        return;

    string_table_add(&added->ids, spelling, id);
    added->size_max = MAX(added->size_max, spelling.size);
    added->has_size[spelling.size] = true;
    added->has_first_byte[(uint8_t)spelling.data[0]] = true;
    added->has_last_byte[(uint8_t)spelling.data[spelling.size - 1]] = true;
}

/* Notes the pairs of bytes in `text`, which a token of at most `size` bytes can stand for. */
static void note_neighbours(struct tokenizer *tokenizer, struct gguf_string text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text.data;

    for (size_t i = 1; i < text.size; i++) {
        uint16_t *longest = &tokenizer->longest_piece_with[bytes[i - 1]][bytes[i]];

        *longest = MAX(*longest, (uint16_t)size);
    }
}

static void add_token(struct tokenizer *tokenizer, int32_t id, struct gguf_string spelling,
                      int32_t type) {
    char *piece = tokenizer->pieces + tokenizer->piece_offsets[id], *end = piece;
    int byte = type == TYPE_BYTE ? byte_token_value(spelling) : -1;

    if (type == TYPE_CONTROL || type == TYPE_UNKNOWN || type == TYPE_USER_DEFINED) {
        if (type != TYPE_USER_DEFINED)
            tokenizer->flags[id] = TOKEN_CONTROL | TOKEN_MARKER;
        else if (is_bracketed(spelling))
            tokenizer->flags[id] = TOKEN_MARKER;
        added_tokens_add(&tokenizer->added, spelling, id);
        end = mempcpy(piece, spelling.data, spelling.size);
    } else if (byte >= 0) {
        tokenizer->byte_ids[byte] = id;
        *end++ = (char)byte;
    } else if (type == TYPE_UNUSED) {
        tokenizer->flags[id] = TOKEN_CONTROL;
    } else if (tokenizer->kind == TOKENIZER_BYTE_BPE) {
        string_table_add(&tokenizer->ordinary, spelling, id);
        end = unspell_bpe(spelling, piece);
    } else {
        string_table_add(&tokenizer->ordinary, spelling, id);
        end = unspell_sentencepiece(spelling, piece);
        tokenizer->spans_words |= piece_spans_words(piece, end);
    }

    if (type == TYPE_UNKNOWN)
        for (size_t i = 0; i < ELEMENTSOF(tokenizer->byte_ids); i++)
            if (tokenizer->byte_ids[i] == TOKEN_NONE)
                tokenizer->byte_ids[i] = id;

    /* Except in byte-level BPE, text may also write a token's spaces as U+2581. */
    struct gguf_string plain = {piece, (size_t)(end - piece)};
    struct gguf_string longest = tokenizer->kind == TOKENIZER_BYTE_BPE ? plain : spelling;
    note_neighbours(tokenizer, plain, longest.size);
    if (longest.size > plain.size)
        note_neighbours(tokenizer, longest, longest.size);
    tokenizer->piece_offsets[id + 1] = (uint32_t)(end - tokenizer->pieces);
}

static int allocate_tokens(struct tokenizer *tokenizer, struct gguf_array spellings,
                           const struct gguf *gguf, struct error *error) {
    size_t count = spellings.count, total_bytes = 0;

    if (count == 0 || count > TOKENS_MAX)
        return gguf_error(gguf, error, EBADMSG, "its vocabulary claims %zu tokens", count);
    for (size_t id = 0; id < count; id++) {
        size_t size = gguf_array_take_string(&spellings).size;
        if (size > SPELLING_BYTES_MAX)
            return gguf_error(gguf, error, EBADMSG, "token %zu is %zu bytes long", id, size);
        total_bytes += size;
    }

    tokenizer->info.n_tokens = (int32_t)count;
    tokenizer->flags = calloc(count, sizeof(*tokenizer->flags));
    tokenizer->pieces = malloc(total_bytes + 1);
    tokenizer->piece_offsets = calloc(count + 1, sizeof(*tokenizer->piece_offsets));
    if (!tokenizer->flags || !tokenizer->pieces || !tokenizer->piece_offsets ||
        string_table_init(&tokenizer->ordinary, count) < 0 ||
        string_table_init(&tokenizer->added.ids, count) < 0)
        return error_oom(error);
    return 0;
}

/* An array with an item for each token. */
static int get_column(const struct tokenizer *tokenizer, const struct gguf *gguf, const char *key,
                      enum gguf_type type, struct gguf_array *ret, struct error *error) {
    int r = gguf_get_array(gguf, key, GGUF_REQUIRED, type, ret, error);
    if (r >= 0 && ret->count != (size_t)tokenizer->info.n_tokens)
        return gguf_error(gguf, error, EBADMSG, "%s has %zu items for %d tokens", key, ret->count,
                          tokenizer->info.n_tokens);
    return r;
}

static int load_tokens(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error) {
    struct gguf_array spellings, types;

    int r = gguf_get_array(gguf, TOKENIZER_KEY("tokens"), GGUF_REQUIRED, GGUF_STRING, &spellings,
                           error);
    if (r < 0)
        return r;
    r = allocate_tokens(tokenizer, spellings, gguf, error);
    if (r < 0)
        return r;
    r = get_column(tokenizer, gguf, TOKENIZER_KEY("token_type"), GGUF_I32, &types, error);
    if (r < 0)
        return r;

    for (size_t i = 0; i < ELEMENTSOF(tokenizer->byte_ids); i++)
        tokenizer->byte_ids[i] = TOKEN_NONE;

    struct named_tokens named;
    named_tokens_read(gguf, &named);
    for (int32_t id = 0; id < tokenizer->info.n_tokens; id++) {
        struct gguf_string spelling = gguf_array_take_string(&spellings);
        int32_t type = gguf_array_take_i32(&types);

        if ((type == TYPE_NORMAL || type == TYPE_UNUSED) && is_bracketed(spelling) &&
            token_must_be_control(&named, id, spelling))
            type = TYPE_CONTROL;
        add_token(tokenizer, id, spelling, type);
    }
    return 0;
}

static int load_sentencepiece(struct tokenizer *tokenizer, const struct gguf *gguf,
                              struct error *error) {
    struct gguf_array scores;

    int r = load_tokens(tokenizer, gguf, error);
    if (r < 0)
        return r;
    r = get_column(tokenizer, gguf, TOKENIZER_KEY("scores"), GGUF_F32, &scores, error);
    if (r < 0)
        return r;

    tokenizer->scores = calloc(scores.count, sizeof(*tokenizer->scores));
    if (!tokenizer->scores)
        return error_oom(error);
    for (size_t id = 0; scores.count > 0; id++)
        tokenizer->scores[id] = gguf_array_take_float(&scores);

    tokenizer->add_space_prefix = true;
    return gguf_get_bool(gguf, TOKENIZER_KEY("add_space_prefix"), GGUF_OPTIONAL,
                         &tokenizer->add_space_prefix, error);
}

static int load_merges(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error) {
    struct string_table *table = &tokenizer->merges;
    struct gguf_array merges;

    int r =
        gguf_get_array(gguf, TOKENIZER_KEY("merges"), GGUF_REQUIRED, GGUF_STRING, &merges, error);
    if (r < 0)
        return r;
    if (merges.count > MERGES_MAX)
        return gguf_error(gguf, error, EBADMSG, "its vocabulary claims %zu merges", merges.count);
    if (string_table_init(table, merges.count) < 0)
        return error_oom(error);

    /* They stay text: turning each into a pair of ids would take several times as long. */
    for (int32_t rank = 0; merges.count > 0; rank++)
        string_table_add(table, gguf_array_take_string(&merges), rank);
    return 0;
}

static int load_byte_bpe(struct tokenizer *tokenizer, const struct gguf *gguf,
                         struct error *error) {
    if (splitter_new(tokenizer->rule, &tokenizer->splitter) < 0)
        return error_oom(error);

    return load_tokens(tokenizer, gguf, error) ?: load_merges(tokenizer, gguf, error);
}

static int load_character_bpe(struct tokenizer *tokenizer, const struct gguf *gguf,
                              struct error *error) {
    return load_tokens(tokenizer, gguf, error) ?: load_merges(tokenizer, gguf, error);
}

static int load_wordpiece(struct tokenizer *tokenizer, const struct gguf *gguf,
                          struct error *error) {
    tokenizer->lower_case = true;
    int r = gguf_get_bool(gguf, TOKENIZER_KEY("normalizer.lowercase"), GGUF_OPTIONAL,
                          &tokenizer->lower_case, error);
    if (r < 0)
        return r;

    tokenizer->strip_accents = tokenizer->lower_case;
    r = gguf_get_bool(gguf, TOKENIZER_KEY("normalizer.strip_accents"), GGUF_OPTIONAL,
                      &tokenizer->strip_accents, error);
    return r < 0 ? r : load_tokens(tokenizer, gguf, error);
}

static const struct {
    const char *name; /* the value of tokenizer.ggml.model */
    int (*load)(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *error);
} kinds[] = {
    [TOKENIZER_SENTENCEPIECE] = {"llama", load_sentencepiece},
    [TOKENIZER_BYTE_BPE] = {"gpt2", load_byte_bpe},
    [TOKENIZER_CHARACTER_BPE] = {"gemma4", load_character_bpe},
    [TOKENIZER_WORDPIECE] = {"bert", load_wordpiece},
};

static int read_split_rule(const struct gguf *gguf, const struct split_rule **ret,
                           struct error *error) {
    const char *name = NULL;

    int r = gguf_get_string(gguf, TOKENIZER_KEY("pre"), GGUF_OPTIONAL, &name, error);
    if (r < 0)
        return r;
    if (isempty(name) || streq(name, "default"))
        return gguf_error(gguf, error, EOPNOTSUPP,
                          "its tokenizer names no split rule; convert the model again");

    *ret = split_rule_find(name);
    if (!*ret)
        return gguf_error(gguf, error, EOPNOTSUPP,
                          "the tokenizer split rule \"%.64s\" is not supported", name);
    return 0;
}

/* Returns the kind. */
static int read_kind(const struct gguf *gguf, struct error *error) {
    const char *name = "none";

    int r = gguf_get_string(gguf, TOKENIZER_KEY("model"), GGUF_OPTIONAL, &name, error);
    if (r < 0)
        return r;

    for (size_t kind = 0; kind < ELEMENTSOF(kinds); kind++)
        if (streq(name, kinds[kind].name))
            return (int)kind;
    if (streq(name, "none") || streq(name, "no_vocab"))
        return gguf_error(gguf, error, ENODATA, "it has no tokenizer");
    return gguf_error(gguf, error, EOPNOTSUPP, "the tokenizer \"%.64s\" is not supported", name);
}

/* The format lets a file leave these columns out. But without types its markers cannot be told from
 * text, and without scores SentencePiece's order of merges is lost. */
static int require_column(const struct gguf *gguf, const char *key, enum gguf_type type,
                          struct error *error) {
    struct gguf_array column;

    int r = gguf_get_array(gguf, key, GGUF_OPTIONAL, type, &column, error);
    if (r == 0)
        return gguf_error(gguf, error, EOPNOTSUPP, "a vocabulary without %s is not supported", key);
    return MIN(r, 0);
}

/* Returns the kind. Only byte-level BPE has a rule. */
static int check_support(const struct gguf *gguf, const struct split_rule **ret_rule,
                         struct error *error) {
    int kind = read_kind(gguf, error), r = MIN(kind, 0);

    if (kind == TOKENIZER_BYTE_BPE)
        r = read_split_rule(gguf, ret_rule, error);
    else if (kind == TOKENIZER_SENTENCEPIECE)
        r = require_column(gguf, TOKENIZER_KEY("scores"), GGUF_F32, error);
    return r ?: require_column(gguf, TOKENIZER_KEY("token_type"), GGUF_I32, error) ?: kind;
}

int tokenizer_check(const struct gguf *gguf, uint32_t n_model_tokens, struct error *error) {
    const struct split_rule *rule;
    struct gguf_array spellings;

    int r = check_support(gguf, &rule, error);
    if (r < 0)
        return r;
    r = gguf_get_array(gguf, TOKENIZER_KEY("tokens"), GGUF_REQUIRED, GGUF_STRING, &spellings,
                       error);
    if (r < 0)
        return r;
    if (spellings.count > n_model_tokens)
        return gguf_error(gguf, error, EBADMSG,
                          "its vocabulary has %zu tokens, and its weights only %u", spellings.count,
                          n_model_tokens);
    return 0;
}

/* The table of added tokens is left out, because so little of it is ever touched. */
uint64_t tokenizer_memory_bytes(const struct gguf *gguf) {
    struct gguf_array spellings = {0}, merges = {0};

    if (gguf_get_array(gguf, TOKENIZER_KEY("tokens"), GGUF_OPTIONAL, GGUF_STRING, &spellings,
                       NULL) <= 0)
        return 0;
    (void)gguf_get_array(gguf, TOKENIZER_KEY("merges"), GGUF_OPTIONAL, GGUF_STRING, &merges, NULL);

    uint64_t bytes = sizeof(struct tokenizer) + string_table_bytes(spellings.count) +
                     string_table_bytes(merges.count);
    /* Each token has its piece, its flags, an offset and perhaps a score. */
    while (spellings.count > 0)
        bytes += gguf_array_take_string(&spellings).size + sizeof(uint8_t) + sizeof(uint32_t) +
                 sizeof(float);
    return bytes;
}

int tokenizer_new(const struct gguf *gguf, struct tokenizer **ret, struct error *error) {
    _cleanup_(tokenizer_freep) struct tokenizer *tokenizer = calloc(1, sizeof(*tokenizer));
    if (!tokenizer)
        return error_oom(error);

    int r = check_support(gguf, &tokenizer->rule, error);
    if (r < 0)
        return r;
    tokenizer->kind = (enum tokenizer_kind)r;
    r = kinds[tokenizer->kind].load(tokenizer, gguf, error);
    if (r < 0)
        return r;

    r = special_tokens_load(tokenizer, gguf, error);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(tokenizer);
    return 0;
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (!tokenizer)
        return;

    string_table_done(&tokenizer->ordinary);
    string_table_done(&tokenizer->added.ids);
    string_table_done(&tokenizer->merges);
    splitter_free(tokenizer->splitter);
    free(tokenizer->scores);
    free(tokenizer->flags);
    free(tokenizer->pieces);
    free(tokenizer->piece_offsets);
    free(tokenizer);
}

const struct tokenizer_info *tokenizer_info(const struct tokenizer *tokenizer) {
    return &tokenizer->info;
}

static bool token_exists(const struct tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->info.n_tokens;
}

struct gguf_string tokenizer_piece(const struct tokenizer *tokenizer, int32_t id) {
    if (!token_exists(tokenizer, id))
        return (struct gguf_string){"", 0};

    const uint32_t *offsets = &tokenizer->piece_offsets[id];
    return (struct gguf_string){tokenizer->pieces + offsets[0], offsets[1] - offsets[0]};
}

bool tokenizer_is_control(const struct tokenizer *tokenizer, int32_t id) {
    return token_exists(tokenizer, id) && tokenizer->flags[id] & TOKEN_CONTROL;
}

bool tokenizer_is_end(const struct tokenizer *tokenizer, int32_t id) {
    return token_exists(tokenizer, id) && tokenizer->flags[id] & TOKEN_END;
}
