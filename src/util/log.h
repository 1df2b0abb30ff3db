/* Lines for a person, on stderr. Any thread. It never blocks: a line that stderr has no room for
 * is dropped. Control characters are replaced, so text from users and peers stays on its line. */
#pragma once

typedef enum log_level {
    LOG_OFF,
    LOG_ERROR,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG
} log_level;

void log_set_level(log_level level);
void log_line(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Replaces control characters with spaces. */
void log_clean(char *text);
