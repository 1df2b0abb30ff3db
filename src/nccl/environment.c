#include "nccl/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n\v\f"

variable_text environment_read(const char *name)
{
    variable_text value = {0};
    const char *start = getenv(name);
    if (!start)
        return value;

    start += strspn(start, SPACES);
    size_t length = strlen(start);
    while (length && strchr(SPACES, start[length - 1]))
        length--;
    value.is_cut = length >= sizeof value.text;
    snprintf(value.text, sizeof value.text, "%.*s", (int)length, start);
    return value;
}

bool environment_has(const char *name)
{
    return environment_read(name).text[0];
}
