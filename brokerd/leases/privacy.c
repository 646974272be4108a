#include "brokerd/leases/privacy.h"

#include <string.h>

/* The broker's own user can read its files anyway. */
bool privacy_sees_all(uid_t reader) {
    return reader == 0 || reader == geteuid();
}

void privacy_apply(cJSON *row, uid_t reader) {
    char *command = cJSON_GetStringValue(json_get(row, "command"));

    if (command && !privacy_sees_all(reader) && json_get_u64(row, "uid", 0) != reader)
        command[strcspn(command, " \t\n=")] = '\0';
}
