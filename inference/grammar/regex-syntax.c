#include "inference/grammar/regex-syntax.h"

#include <ctype.h>
#include <utf8proc.h>

#include "common/array.h"
#include "common/text.h"

#define GROUP_DEPTH_MAX 32
#define NODE_STEPS 16
#define CATEGORY_STEPS 500000 /* for asking the category of every character */
#define WHOLE_CLASS (CODEPOINT_MAX + 1)

struct regex_parser {
    const char *cursor;
    unsigned depth;
    struct regex_tree *tree;
    struct work_allowance *allowance;
    struct error *error;
};

struct range_list {
    struct character_range *ranges;
    size_t count;
};

static void range_list_done(struct range_list *list) {
    free(list->ranges);
}

void regex_tree_done(struct regex_tree *tree) {
    free(tree->nodes);
    free(tree->ranges);
}

static int refuse(struct regex_parser *parser, const char *what) {
    return error_set(parser->error, EINVAL, "it has %s", what);
}

static bool take(struct regex_parser *parser, const char *text) {
    const char *rest = startswith(parser->cursor, text);

    if (rest)
        parser->cursor = rest;
    return rest;
}

/* Passes on the failure of a child. */
static int add_node(struct regex_parser *parser, struct regex_node node) {
    struct regex_tree *tree = parser->tree;

    if (node.left < 0 || node.right < 0)
        return MIN(node.left, node.right);
    return allowance_spend(parser->allowance, NODE_STEPS)
               ?: ARRAY_APPEND(tree->nodes, tree->n_nodes, node) ?: (int)tree->n_nodes - 1;
}

/* Sets of characters */

static int add_range(struct range_list *list, uint32_t first, uint32_t last) {
    return ARRAY_APPEND(list->ranges, list->count, (struct character_range){first, last});
}

/* Adds ranges that are sorted and disjoint, or all that lies between them. */
static int add_ranges(struct range_list *list, const struct character_range *ranges, size_t count,
                      bool negated) {
    uint32_t next = 0;
    int r = 0;

    for (size_t i = 0; i < count && r == 0; i++) {
        if (!negated)
            r = add_range(list, ranges[i].first, ranges[i].last);
        else if (ranges[i].first > next)
            r = add_range(list, next, ranges[i].first - 1);
        next = ranges[i].last + 1;
    }
    return r ?: negated && next <= CODEPOINT_MAX ? add_range(list, next, CODEPOINT_MAX) : 0;
}

static int compare_ranges(const void *a, const void *b) {
    return (int)((const struct character_range *)a)->first -
           (int)((const struct character_range *)b)->first;
}

static int add_set(struct regex_parser *parser, struct range_list *list, bool negated) {
    struct regex_tree *tree = parser->tree;
    struct range_list all = {tree->ranges, tree->n_ranges};
    struct character_set set = {(uint32_t)all.count};
    size_t n = 0;

    if (list->count > 1)
        qsort(list->ranges, list->count, sizeof(*list->ranges), compare_ranges);
    for (size_t i = 0; i < list->count; i++)
        if (n > 0 && list->ranges[i].first <= list->ranges[n - 1].last + 1)
            list->ranges[n - 1].last = MAX(list->ranges[n - 1].last, list->ranges[i].last);
        else
            list->ranges[n++] = list->ranges[i];

    int r = add_ranges(&all, list->ranges, n, negated);
    tree->ranges = all.ranges;
    tree->n_ranges = all.count;
    set.count = (uint32_t)all.count - set.first;
    return r ?: add_node(parser, (struct regex_node){REGEX_SET, .set = set});
}

/* Reads the {L} or {Lu} of \p. */
static int parse_category(struct regex_parser *parser, bool negated, struct range_list *list) {
    _cleanup_(range_list_done) struct range_list members = {0};
    const char *name = parser->cursor + 1;
    size_t size = *parser->cursor == '{' ? strcspn(name, "}") : 0;

    int r = allowance_spend(parser->allowance, CATEGORY_STEPS);
    for (uint32_t c = 0; c <= CODEPOINT_MAX && r == 0 && size > 0 && name[size]; c++) {
        if (strncmp(utf8proc_category_string((int32_t)c), name, size) != 0)
            continue;
        if (members.count > 0 && members.ranges[members.count - 1].last + 1 == c)
            members.ranges[members.count - 1].last = c;
        else
            r = add_range(&members, c, c);
    }
    if (r == 0 && members.count == 0)
        return refuse(parser, "a \\p that is not a general category, such as \\p{L}");
    if (r == 0)
        parser->cursor = name + size + 1;
    return r ?: add_ranges(list, members.ranges, members.count, negated);
}

/* Reads this many hexadecimal digits. */
static int parse_hex(struct regex_parser *parser, size_t n_digits) {
    char digits[7] = {0};

    if (n_digits == 0 || n_digits >= sizeof(digits) ||
        strspn(parser->cursor, "0123456789abcdefABCDEF") < n_digits)
        return refuse(parser, "a malformed escape");
    memcpy(digits, parser->cursor, n_digits);
    parser->cursor += n_digits;

    long value = strtol(digits, NULL, 16);
    return value <= CODEPOINT_MAX ? (int)value : refuse(parser, "a malformed escape");
}

static int parse_unicode_escape(struct regex_parser *parser) {
    if (take(parser, "{")) {
        int character = parse_hex(parser, strcspn(parser->cursor, "}"));
        return character < 0 || take(parser, "}") ? character
                                                  : refuse(parser, "a malformed escape");
    }

    int high = parse_hex(parser, 4);
    if (high < 0xd800 || high > 0xdfff)
        return high;
    int low = high <= 0xdbff && take(parser, "\\u") ? parse_hex(parser, 4) : 0;
    if (low < 0xdc00 || low > 0xdfff)
        return refuse(parser, "half of a surrogate pair");
    return 0x10000 + (high - 0xd800) * 0x400 + (low - 0xdc00);
}

/* Reads what follows a backslash, and returns as parse_character() does. */
static int parse_escape(struct regex_parser *parser, struct range_list *list) {
    static const struct character_range digits[] = {{'0', '9'}};
    static const struct character_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const struct character_range space[] = {
        {'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
        {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff},
    };
    static const char letters[] = "tnvfr";
    int c = (unsigned char)*parser->cursor++;

    if (tolower(c) == 'd')
        return add_ranges(list, digits, ELEMENTSOF(digits), c == 'D') ?: (int)WHOLE_CLASS;
    if (tolower(c) == 'w')
        return add_ranges(list, word, ELEMENTSOF(word), c == 'W') ?: (int)WHOLE_CLASS;
    if (tolower(c) == 's')
        return add_ranges(list, space, ELEMENTSOF(space), c == 'S') ?: (int)WHOLE_CLASS;
    if (tolower(c) == 'p')
        return parse_category(parser, c == 'P', list) ?: (int)WHOLE_CLASS;
    if (c == 'x')
        return parse_hex(parser, 2);
    if (c == 'u')
        return parse_unicode_escape(parser);
    if (c == 'c' && isalpha((unsigned char)*parser->cursor))
        return *parser->cursor++ % 32;
    if (c == '0' && !isdigit((unsigned char)*parser->cursor))
        return 0;
    if (strchr(letters, c))
        return '\t' + (int)(strchr(letters, c) - letters);
    if (isdigit(c) || c == 'k')
        return refuse(parser, "a back-reference");
    return refuse(parser, tolower(c) == 'b' ? "a word boundary" : "an unknown escape");
}

/* Returns a character. For an escape such as \d, it adds to `list` and returns WHOLE_CLASS. */
static int parse_character(struct regex_parser *parser, struct range_list *list) {
    uint32_t character;

    if (allowance_spend(parser->allowance, NODE_STEPS) < 0)
        return -E2BIG;
    if (take(parser, "\\") && isalnum((unsigned char)*parser->cursor))
        return parse_escape(parser, list);
    if (!*parser->cursor)
        return refuse(parser, "an unclosed class or escape");

    int size = utf8_decode(parser->cursor, strnlen(parser->cursor, 4), &character);
    if (size < 0)
        return refuse(parser, "bytes that are not UTF-8");
    parser->cursor += size;
    return (int)character;
}

/* Adds one character or escape to the list; inside a class, also a range. */
static int parse_member(struct regex_parser *parser, bool in_class, struct range_list *list) {
    int first = parse_character(parser, list), last = first;

    if (first < 0 || first == WHOLE_CLASS)
        return MIN(first, 0);
    if (in_class && !startswith(parser->cursor, "-]") && take(parser, "-"))
        last = parse_character(parser, list);
    if (last < 0)
        return last;
    if (last == WHOLE_CLASS)
        return add_range(list, (uint32_t)first, (uint32_t)first) ?: add_range(list, '-', '-');
    if (last < first)
        return refuse(parser, "a range that runs backwards");
    return add_range(list, (uint32_t)first, (uint32_t)last);
}

static int parse_set(struct regex_parser *parser) {
    static const struct character_range line_ends[] = {
        {'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    _cleanup_(range_list_done) struct range_list list = {0};

    if (take(parser, "."))
        return add_ranges(&list, line_ends, ELEMENTSOF(line_ends), false)
                   ?: add_set(parser, &list, true);
    if (!take(parser, "["))
        return parse_member(parser, false, &list) ?: add_set(parser, &list, false);

    bool negated = take(parser, "^");
    while (!take(parser, "]")) {
        if (startswith(parser->cursor, "[:") && islower((unsigned char)parser->cursor[2]))
            return refuse(parser, "a POSIX class");

        int r = parse_member(parser, true, &list);
        if (r < 0)
            return r;
    }
    return add_set(parser, &list, negated);
}

/* Structure */

static int parse_choice(struct regex_parser *parser);

static int parse_group(struct regex_parser *parser) {
    enum regex_kind kind = REGEX_EMPTY;

    if (take(parser, "?="))
        kind = REGEX_AHEAD;
    else if (take(parser, "?!"))
        kind = REGEX_NOT_AHEAD;
    else if (take(parser, "?<=") || take(parser, "?<!"))
        return refuse(parser, "a look-behind");
    else if (take(parser, "?<") || take(parser, "?P<"))
        parser->cursor = (strchr(parser->cursor, '>') ?: strchr(parser->cursor, '\0') - 1) + 1;
    else if (!take(parser, "?:") && *parser->cursor == '?')
        return refuse(parser, "a flag, or an unknown kind of group");

    if (++parser->depth > GROUP_DEPTH_MAX)
        return refuse(parser, "groups that nest more than 32 deep");
    int inner = parse_choice(parser);
    parser->depth--;
    if (inner >= 0 && !take(parser, ")"))
        return refuse(parser, "an unclosed group");
    return kind == REGEX_EMPTY ? inner : add_node(parser, (struct regex_node){kind, inner});
}

static uint32_t parse_count(const char **cursor) {
    char *end;
    unsigned long count = strtoul(*cursor, &end, 10);

    *cursor = end;
    return (uint32_t)MIN(count, REPEAT_ENDLESS - 1);
}

/* A brace that starts no count is an ordinary character. */
static bool parse_quantifier(struct regex_parser *parser, struct regex_node *node) {
    const char *p = parser->cursor;

    if (*p == '*' || *p == '+' || *p == '?') {
        node->min = *p == '+';
        node->max = *p == '?' ? 1 : REPEAT_ENDLESS;
    } else if (*p == '{' && isdigit((unsigned char)*++p)) {
        node->min = node->max = parse_count(&p);
        if (*p == ',')
            node->max = isdigit((unsigned char)*++p) ? parse_count(&p) : REPEAT_ENDLESS;
        if (*p != '}')
            return false;
    } else {
        return false;
    }
    parser->cursor = p + 1;
    (void)take(parser, "?"); /* a lazy repeat matches the same strings */
    return true;
}

static int parse_piece(struct regex_parser *parser) {
    struct regex_node repeat = {REGEX_REPEAT};

    if (take(parser, "^") || take(parser, "\\A"))
        return add_node(parser, (struct regex_node){REGEX_START});
    if (take(parser, "$") || take(parser, "\\z") || take(parser, "\\Z"))
        return add_node(parser, (struct regex_node){REGEX_END});
    if (parse_quantifier(parser, &repeat))
        return refuse(parser, "a repeat of nothing");

    repeat.left = take(parser, "(") ? parse_group(parser) : parse_set(parser);
    if (repeat.left < 0 || !parse_quantifier(parser, &repeat))
        return repeat.left;
    return repeat.min <= repeat.max ? add_node(parser, repeat)
                                    : refuse(parser, "a count that runs backwards");
}

static int parse_sequence(struct regex_parser *parser) {
    int node = add_node(parser, (struct regex_node){REGEX_EMPTY});

    while (node >= 0 && !strchr("|)", *parser->cursor))
        node = add_node(parser, (struct regex_node){REGEX_SEQUENCE, node, parse_piece(parser)});
    return node;
}

static int parse_choice(struct regex_parser *parser) {
    int node = parse_sequence(parser);

    while (node >= 0 && take(parser, "|"))
        node = add_node(parser, (struct regex_node){REGEX_CHOICE, node, parse_sequence(parser)});
    return node;
}

int regex_parse(const char *pattern, struct work_allowance *allowance, struct regex_tree *tree,
                struct error *error) {
    struct regex_parser parser = {pattern, 0, tree, allowance, error};

    int root = parse_choice(&parser);
    return root >= 0 && *parser.cursor ? refuse(&parser, "a ) that closes no group") : root;
}
