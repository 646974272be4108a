/* Reads the file of models that berth-models.conf(5) describes. */
#pragma once

#include "gateway/catalog/entry.h"

/* Fills an empty list. The error names the file and the line of the first mistake. */
int model_config_read(const char *path, struct entry_list *ret, struct error *error);
