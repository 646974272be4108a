/* Formats records of the history, and users' totals, as rows of a table, of CSV or of JSON. */
#pragma once

#include "common/buffer.h"
#include "common/json.h"

struct row_layout {
    const char *const *csv_columns; /* NULL-terminated keys */
    void (*heading)(struct buffer *out);
    void (*row)(struct buffer *out, const cJSON *row);
};

extern const struct row_layout history_record_layout;
extern const struct row_layout history_total_layout;

void view_csv_heading(struct buffer *out, const struct row_layout *layout);
void view_csv_row(struct buffer *out, const struct row_layout *layout, const cJSON *row);

/* "12-29 16:05", or "-". */
const char *view_local_time(char out[static FORMAT_MAX], const char *timestamp);
