/* The forms in which a job and its verdict are written. Pure functions. */
#pragma once

#include "inspect/verdict.h"

void render_text(FILE *out, const job *whole, const verdict *found);
/* On one line. */
void render_json(FILE *out, const job *whole, const verdict *found);
void render_prometheus(FILE *out, const job *whole, const verdict *found);

/* The Trace Event format, which Perfetto opens. `gaps` has a line for each thing that is missing.
 */
void render_timeline(FILE *out, const job *whole, const char *gaps);
/* A line for each rank whose records should be there, and are not. */
void render_gaps(FILE *out, const job *whole, bool is_from_dumps);
