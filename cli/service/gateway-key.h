/* The key of the gateway's service. It is kept in a file of its own, because anyone may read a
 * unit, and because clients need it to stay the same from one start to the next. */
#pragma once

/* Saves $BERTH_API_KEY under `config_home`. Without that variable it keeps the key that is there,
 * or makes one. Errors are logged. */
int gateway_key_save(const char *config_home);
