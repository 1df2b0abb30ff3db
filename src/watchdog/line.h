/* One control connection: notes in, notes out, and how it ended. Control loop only. */
#pragma once

#include "watchdog/note.h"

typedef struct line line;

typedef enum line_state {
    LINE_OPEN,
    LINE_CLOSED, /* in order, by the other end, after all that it sent */
    LINE_BROKEN, /* reset or timed out: the other end may be alive */
    LINE_GARBLED
} line_state;

/* Takes fd, also when memory is short and it gives NULL. `readable` should call line_read. */
line *line_open(int fd, void (*readable)(void *arg), void *arg);
/* An abrupt close resets a TCP connection, so that the other end does not take it for death. */
void line_close(line *line, bool is_abrupt);

/* Queues the note. False if memory is short. */
bool line_send(line *line, const note *note);
void line_flush(line *line);
/* Hands over the notes that have come, if they are valid in a group of `size`. Unless it is to
 * drain the line, it may leave the end of the stream for the next `readable`. */
line_state line_read(line *line, int size, bool drains,
                     void (*deliver)(void *arg, const note *note), void *arg);
