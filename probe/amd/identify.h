/* Works out which AMD chip each card is. */
#pragma once

#include "probe/card-list.h"
#include "probe/probe.h"

int amd_identify(const struct probe *probe, const struct card_list *previous,
                 struct card_list *list);
