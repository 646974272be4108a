/* Finds a template's traits by rendering a few small conversations with it. */
#pragma once

#include "inference/chat/adapt.h"
#include "inference/chat/template.h"

struct template_traits template_traits_probe(const struct chat_template *template,
                                             const struct tokenizer *tokenizer);
