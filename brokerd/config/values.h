/* The parsers of the settings' values that common/options.h lacks. */
#pragma once

#include "common/options.h"

/* Strings, which the config owns, and which are NULL when empty. */
option_parser setting_string;
option_parser setting_path;    /* with ~ and $HOME expanded */
option_parser setting_address; /* to listen on, or "off" */

/* Lists, which are strings too: "a,b". */
option_parser setting_list; /* of words */
option_parser setting_gpus;
option_parser setting_process_names;
option_parser setting_host_names;

option_parser setting_poll;      /* usec_t */
option_parser setting_limit;     /* usec_t; 0 is no limit */
option_parser setting_percent;   /* double */
option_parser setting_oom_score; /* unsigned */

bool setting_is_list(const struct option_spec *spec);
bool setting_is_string(const struct option_spec *spec);
