/* Taking up where the last broker left off. */
#pragma once

#include "brokerd/broker.h"

/* Takes the contents apart as it goes. Only -ENOMEM is a failure. */
int restore_state(struct broker *broker, struct journal_contents *contents);
