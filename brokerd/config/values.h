/* The parsers of the settings' values that common/options.h lacks. */
#pragma once

#include "common/options.h"

/* Each with the type of its member. The config owns the strings, which are NULL when empty. */
option_parser setting_string;    /* char * */
option_parser setting_list;      /* char * */
option_parser setting_gpus;      /* char * */
option_parser setting_poll;      /* usec_t */
option_parser setting_limit;     /* usec_t */
option_parser setting_percent;   /* double */
option_parser setting_oom_score; /* unsigned */
