/* The terms of an `acquire`: its name, its priority, its limits and the card that it asks for. */
#pragma once

#include "brokerd/requests/call.h"

int terms_read(const struct call *call, struct request *request, struct error *error);
