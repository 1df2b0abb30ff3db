/* Gets a joiner a proved connection to any one member of a list, going round the list for as long
 * as it takes. Control loop only. */
#pragma once

#include "transport/switchboard.h"

typedef struct canvass canvass;

/* fd is -1 if every member that answered has refused, and error says why: EACCES for the secret,
 * EPROTONOSUPPORT for the version. It may free the canvass. */
typedef void (*canvass_fn)(void *arg, int fd, int error);

/* The texts outlive the canvass, and either may be empty. */
typedef struct canvass_plan {
    const char *roots;
    const char *members_file;
    secret_key key;
    call_greeting greeting;
    canvass_fn fn;
    void *arg;
} canvass_plan;

/* NULL if memory is short. */
canvass *canvass_start(const canvass_plan *plan);
/* After fn has run: gets another connection, from the next member on. */
void canvass_again(canvass *search);
/* NULL is harmless. */
void canvass_free(canvass *search);
/* What the last try met: "Connection refused" */
const char *canvass_trouble(const canvass *search);
