/* Asks NVML which cards there are, and what each one is. */
#pragma once

#include "probe/card-list.h"
#include "probe/probe.h"

#define NVIDIA_DRIVER "nvidia"

int nvidia_identify(const struct probe *probe, const struct card_list *previous,
                    struct card_list *list);
