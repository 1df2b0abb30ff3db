/* The forms that options' values take. Letter case and spaces between parts do not matter, nor does
 * the locale. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "util/clock.h"

#define TEXT_SPACES " \t\r\n\v\f"

/* Copies it without surrounding space. False if it does not fit. */
bool text_trim(const char *text, char *trimmed, size_t capacity);
/* The variable's value; NULL if it is unset or blank. */
const char *text_from_environment(const char *variable);

/* These take the whole text, and write their result only on success. */
bool text_to_int(const char *text, int min, int max, int *value);
/* "5000-5100" or "5000" */
bool text_to_range(const char *text, int min, int max, int *first, int *last);
/* "250ms", "1.5s", "10m", "2h", up to DURATION_MAX. A bare number is no duration. */
#define DURATION_MAX (1000 * (3600 * SECOND))
bool text_to_duration(const char *text, nanos *duration);

/* The index of the word that the first `length` bytes spell, or -1. */
int text_find_word(const char *text, size_t length, const char *const *words, int count);
