#include "common/random.h"

#include <string.h>
#include <sys/random.h>

int key_generate(char key[static KEY_SIZE]) {
    uint8_t bytes[KEY_SIZE / 2];

    if (getentropy(bytes, sizeof(bytes)) < 0)
        return negative_errno();
    for (size_t i = 0; i < sizeof(bytes); i++)
        (void)snprintf(key + 2 * i, 3, "%02x", bytes[i]);
    return 0;
}

bool key_matches(const char *key, const char *offered) {
    size_t size = strlen(key);
    volatile char difference = 0;

    if (strlen(offered) != size)
        return false;
    for (size_t i = 0; i < size; i++)
        difference = (char)(difference | (key[i] ^ offered[i]));
    return difference == 0;
}
