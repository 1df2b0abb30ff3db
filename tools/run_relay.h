/* Passes one rank's stdout or stderr on in whole lines, each after a prefix. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A longer line is passed on in pieces of this length, each as a line of its own. */
#define RELAY_LINE_MAX (16u << 20)

typedef struct relay {
    int from; /* a nonblocking pipe; -1 once closed */
    int to;
    char prefix[16];
    char *line; /* the start of a line whose end has not come */
    size_t length;
    size_t capacity;
    int error; /* the errno of lost output */
} relay;

/* Passes on what the pipe holds now. At its end, or if nobody reads `to`, closes the relay. */
void relay_pump(relay *stream);
/* Passes on the start of a line whose end will never come. */
void relay_end_line(relay *stream);
/* Ends an unfinished line and closes the pipe. May be called again. */
void relay_close(relay *stream);
