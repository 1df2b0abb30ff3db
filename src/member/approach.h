/* Gets a rank a proved connection to the root, however long the root takes to appear. For rank 0
 * that means opening the root first. Control loop only. */
#pragma once

#include "member/rendezvous.h"
#include "member/root.h"

typedef struct approach approach;

/* fd is -1 if trying on is useless; the scope has then been failed. It may free the approach. */
typedef void (*approach_fn)(void *arg, int fd);

/* The plan outlives it. NULL if memory is short. */
approach *approach_start(const rendezvous_plan *plan, approach_fn fn, void *arg);
/* After fn has run: gets another connection. */
void approach_again(approach *way);
/* Lets go of the root too. */
void approach_free(approach *way);

/* NULL unless this process serves the root. */
root *approach_own_root(const approach *way);
/* "cannot reach rank 0 at node7:29400: Connection refused" */
void approach_explain(const approach *way, char *text, size_t capacity);
