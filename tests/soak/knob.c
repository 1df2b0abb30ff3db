#include "soak/knob.h"

#include <stdlib.h>
#include <string.h>

#include "harness/check.h"

#define BLANKS " \t\r\n"

int knob(const char *variable, int otherwise, int least, int most)
{
    const char *text = getenv(variable);
    if (!text || !text[strspn(text, BLANKS)])
        return otherwise;
    char *end;
    long number = strtol(text, &end, 10);
    if (end[strspn(end, BLANKS)] || number < least || number > most)
        fail("%s: \"%s\" is not a whole number from %d to %d", variable, text, least, most);
    return (int)number;
}
