/* Environment variables, as text. A blank one counts as unset. Any thread. */
#pragma once

#include <stdbool.h>

typedef struct variable_text {
    char text[1024];
    bool is_cut; /* it was too long */
} variable_text;

/* Without surrounding space; empty if it is unset. */
variable_text environment_read(const char *name);
bool environment_has(const char *name);
