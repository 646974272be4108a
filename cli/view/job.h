/* Tells the user, on standard error, about a job's containers and the steps of its drain. */
#pragma once

#include "client/drain/drain.h"

container_event_handler view_container_event;
drain_event_handler view_drain_event;
