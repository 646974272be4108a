/* The routes that list and manage the models, in the shapes of OpenAI and of llama-server. None of
 * the lists waits for a lease, or counts as a use of a model. */
#pragma once

#include "gateway/routes/route.h"

route_answerer answer_health;
route_answerer answer_slots;
route_answerer answer_model_list;
route_answerer answer_model;  /* /v1/models/NAME */
route_answerer answer_manage; /* its variant is an enum proxy_action */
route_answerer answer_log;    /* /logs/NAME */
