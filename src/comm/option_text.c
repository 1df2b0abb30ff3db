#include "comm/option_text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/list.h"

#define DIGITS "0123456789"

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, TEXT_SPACES);
}

bool text_trim(const char *text, char *trimmed, size_t capacity)
{
    text = skip_spaces(text);
    size_t length = strlen(text);
    while (length && strchr(TEXT_SPACES, text[length - 1]))
        length--;
    if (length >= capacity)
        return false;
    memmove(trimmed, text, length);
    trimmed[length] = '\0';
    return true;
}

const char *text_from_environment(const char *variable)
{
    const char *value = getenv(variable);
    return value && *skip_spaces(value) ? value : NULL;
}

/* Returns what follows the number and its spaces; NULL if there is none within the bounds. */
static const char *take_int(const char *text, int min, int max, int *value)
{
    char *end = NULL;
    long long number = strtoll(text, &end, 10);
    if (end == text || number < min || number > max)
        return NULL;
    *value = (int)number;
    return skip_spaces(end);
}

bool text_to_int(const char *text, int min, int max, int *value)
{
    int number = 0;
    const char *rest = take_int(text, min, max, &number);
    if (!rest || *rest)
        return false;
    *value = number;
    return true;
}

bool text_to_range(const char *text, int min, int max, int *first, int *last)
{
    int low = 0;
    const char *rest = take_int(text, min, max, &low);
    int high = low;
    if (!rest || (*rest && (*rest != '-' || !text_to_int(rest + 1, low, max, &high))))
        return false;
    *first = low;
    *last = high;
    return true;
}

bool text_to_duration(const char *text, nanos *duration)
{
    static const char *const units[] = {"us", "ms", "s", "sec", "m", "min", "h"};
    static const nanos scales[] = {MICROSECOND, MILLISECOND, SECOND,       SECOND,
                                   60 * SECOND, 60 * SECOND, 3600 * SECOND};
    /* Not strtod, whose decimal point is the application's locale's. */
    text = skip_spaces(text);
    size_t whole = strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, DIGITS);
    const char *unit = skip_spaces(fraction + places);
    size_t unit_length = strcspn(unit, TEXT_SPACES);
    int index = text_find_word(unit, unit_length, units, count_of(units));
    if (whole + places == 0 || index < 0 || *skip_spaces(unit + unit_length))
        return false;

    nanos scale = scales[index];
    nanos count = whole ? strtoll(text, NULL, 10) : 0;
    if (count > DURATION_MAX / scale)
        return false;
    nanos total = count * scale;
    for (size_t i = 0; i < places; i++) {
        scale /= 10;
        total += (fraction[i] - '0') * scale;
    }
    if (total > DURATION_MAX)
        return false;
    *duration = total;
    return true;
}

int text_find_word(const char *text, size_t length, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        if (strlen(words[i]) == length && strncasecmp(text, words[i], length) == 0)
            return i;
    return -1;
}
