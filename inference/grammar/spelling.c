#include "inference/grammar/spelling.h"

#include <ctype.h>
#include <string.h>

#define ESCAPE_SIZE 6 /* \u and four digits */
#define HIGH_SURROGATES 0xd800U
#define LOW_SURROGATES 0xdc00U
#define SURROGATES_END 0xe000U
#define FIRST_PAIRED 0x10000U

static const struct partial_character none = {0};
static const struct partial_character any = {.n_ranges = 1, .ranges = {{0, CODEPOINT_MAX}}};

static struct partial_character whole(uint32_t character) {
    return (struct partial_character){true, 1, {{character, character}}};
}

static void add_range(struct partial_character *spelling, uint32_t first, uint32_t last) {
    if (first <= last)
        spelling->ranges[spelling->n_ranges++] = (struct character_range){first, last};
}

static struct partial_character read_utf8(const uint8_t *bytes, size_t size) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = FIRST_PAIRED};
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    uint32_t first = bytes[0] & (0x7fU >> length), last = first;
    struct partial_character spelling = {size == length};

    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || (size > 1 && (bytes[size - 1] & 0xc0) != 0x80))
        return none;
    for (size_t i = 1; i < length; i++) {
        first = first << 6 | (i < size ? bytes[i] & 0x3fU : 0);
        last = last << 6 | (i < size ? bytes[i] & 0x3fU : 0x3f);
    }
    if (last >= HIGH_SURROGATES && last < SURROGATES_END)
        last = HIGH_SURROGATES - 1;
    add_range(&spelling, MAX(first, least[length]), MIN(last, CODEPOINT_MAX));
    return spelling;
}

/* The values that the first bytes of a \u escape can still have. */
static struct character_range read_digits(const uint8_t *escape, size_t size) {
    struct character_range range = {0, 0};

    for (size_t i = 2; i < ESCAPE_SIZE; i++) {
        int digit = i >= size ? 0 : isdigit(escape[i]) ? escape[i] - '0' : escape[i] % 32 + 9;

        range.first = range.first << 4 | (uint32_t)digit;
        range.last = range.last << 4 | (i < size ? (uint32_t)digit : 0xf);
    }
    return range;
}

static uint32_t paired(uint32_t high, uint32_t low) {
    return FIRST_PAIRED + (high - HIGH_SURROGATES) * 0x400 + (low - LOW_SURROGATES);
}

static struct partial_character read_unicode_escape(const uint8_t *bytes, size_t size) {
    size_t place = (size - 1) % ESCAPE_SIZE;
    struct partial_character spelling = {size == SPELLING_MAX_BYTES};

    if (place < 2 ? bytes[size - 1] != (uint8_t)"\\u"[place] : !isxdigit(bytes[size - 1]))
        return none;
    if (size == 2)
        return any;

    struct character_range high = read_digits(bytes, size), low = {0, UINT16_MAX};
    if (high.last < HIGH_SURROGATES || high.first >= SURROGATES_END)
        return (struct partial_character){size == ESCAPE_SIZE, 1, {high}};

    add_range(&spelling, high.first, HIGH_SURROGATES - 1);
    if (size > ESCAPE_SIZE)
        low = read_digits(bytes + ESCAPE_SIZE, size - ESCAPE_SIZE);
    if (high.first < LOW_SURROGATES && low.last >= LOW_SURROGATES && low.first < SURROGATES_END)
        add_range(&spelling,
                  paired(MAX(high.first, HIGH_SURROGATES), MAX(low.first, LOW_SURROGATES)),
                  paired(MIN(high.last, LOW_SURROGATES - 1), MIN(low.last, SURROGATES_END - 1)));
    return spelling;
}

struct partial_character spelling_read(const uint8_t *bytes, size_t size, bool in_json) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";

    if (bytes[0] >= 0x80)
        return read_utf8(bytes, size);
    if (!in_json)
        return whole(bytes[0]);
    if (bytes[0] != '\\')
        return bytes[0] < ' ' || bytes[0] == '"' ? none : whole(bytes[0]);
    if (size == 1)
        return any;

    const char *letter = bytes[1] ? strchr(letters, bytes[1]) : NULL;
    return letter ? whole((uint8_t)meanings[letter - letters]) : read_unicode_escape(bytes, size);
}
