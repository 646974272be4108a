#pragma once

#define BERTH_VERSION "0.1.0"

/* The "api" of the status object. Within one version, fields are only ever added. */
#define BERTH_API_VERSION 1

/* The "format" of each line of lease history. */
#define BERTH_HISTORY_FORMAT 1
