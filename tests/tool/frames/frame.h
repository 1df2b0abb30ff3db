/* A frame gives the fragment of C on the page of its name what that takes for granted, includes it
 * as "example", and checks what it did. manual_test.py runs it on RANKS ranks. */
#pragma once

#include <assert.h>
#include <belay.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

#define RANKS 5

static inline belay_comm *frame_open(void)
{
    belay_comm *comm;
    belay_token token;
    belay_comm_create(NULL, &comm, NULL, &token);
    assert(belay_wait(token, BELAY_FOREVER) == BELAY_OK);
    return comm;
}

/* So that no rank leaves while another still needs it. */
static inline int frame_close(belay_comm *comm)
{
    belay_token token;
    belay_barrier(comm, NULL, &token);
    return belay_wait(token, BELAY_FOREVER) != BELAY_OK;
}
