#include "probe/sys/fields.h"

#include <ctype.h>

#include "common/text.h"

const char *find_line(const char *text, const char *key) {
    for (;;) {
        const char *rest = startswith(text, key);
        if (rest)
            return rest + strspn(rest, " \t");
        text = strchr(text, '\n');
        if (!text)
            return NULL;
        text++;
    }
}

int find_u64(const char *text, const char *key, uint64_t *ret) {
    const char *value = find_line(text, key);
    return value ? take_u64(&value, ret) : -ENOENT;
}

void copy_until(char *out, size_t capacity, const char *text, const char *ends) {
    size_t size = strcspn(text, ends);

    text_copy(out, MIN(capacity, size + 1), text);
}

int take_u64(const char **text, uint64_t *ret) {
    uint64_t number = 0;

    if (!isdigit((unsigned char)**text))
        return -EINVAL;
    for (; isdigit((unsigned char)**text); ++*text)
        if (__builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, **text - '0', &number))
            return -ERANGE;
    *ret = number;
    return 0;
}
