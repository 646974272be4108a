/* Ollama's routes. */
#pragma once

#include "gateway/routes/route.h"

route_answerer answer_ollama_root;
route_answerer answer_ollama_version;
route_answerer answer_ollama_list; /* its variant says whether only loaded models are listed */
route_answerer answer_ollama_show;
route_answerer answer_ollama_pull;
route_answerer answer_ollama_unsupported;
route_answerer answer_ollama_model; /* its variant is an enum ollama_route */
