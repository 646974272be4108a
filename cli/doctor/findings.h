/* The doctor's report: a line a check, with nothing in it that says who ran it or where. */
#pragma once

#include "common/terminal.h"

enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILED,
    VERDICT_SKIPPED,
    N_VERDICTS,
};

struct findings {
    cJSON *json; /* NULL for text, which is printed as it comes */
    struct terminal terminal;
    unsigned counts[N_VERDICTS];
    const char *card;  /* that the next findings are about, or NULL */
    const char *model; /* a path to keep out of the report, or NULL */
};

int findings_init(struct findings *findings, bool as_json, const char *model);
void findings_done(struct findings *findings);

/* `remedy` says how to mend it, and may be NULL. */
void findings_add(struct findings *findings, enum verdict verdict, const char *check,
                  const char *remedy, const char *format, ...) _printf_(5, 6);

/* Prints the totals, or the whole of the JSON. Returns the exit status. */
int findings_close(struct findings *findings);
