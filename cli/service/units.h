/* The systemd units of contrib/systemd, filled in for this copy of Berth and a set of flags. */
#pragma once

#include "common/buffer.h"

struct unit_template {
    const char *name; /* NULL ends a table */
    const char *text;
};

#define GATEWAY_UNIT "berth-gateway.service"

const struct unit_template *unit_templates(bool system); /* the broker's */
const struct unit_template *gateway_unit_templates(void);

struct unit_settings {
    const char *programs;                   /* the folder that they are in */
    char *const *flags;                     /* berthd's or serve's, NULL-terminated */
    const char *socket_path, *socket_group; /* NULL for the usual ones */
    bool system;
};

void unit_render(struct buffer *out, const struct unit_template *unit,
                 const struct unit_settings *settings);
