/* The formats behind probe_read_host(). */
#pragma once

#include "probe/probe.h"

/* Fills the total and the headroom. */
void meminfo_parse(const char *text, struct host_reading *host);
/* "some avg10", or NAN. */
double pressure_parse(const char *text);

/* Whether something other than the kernel, such as LXCFS, serves /proc/meminfo. */
bool meminfo_is_virtualized(const struct probe *probe);
