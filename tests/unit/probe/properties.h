/* What the probe's parsers promise for any text at all. The fuzzer checks the same. */
#pragma once

#include "common/macro.h"

/* NULL if they all hold. */
const char *find_broken_property(const char *text);
