/* The one table of options: names, defaults, help, and how each is read and written. Any thread. */
#pragma once

#include "comm/settings.h"

/* With the terminator. */
#define OPTION_VALUE_MAX 1024

typedef enum option_id {
    OPTION_RANK,
    OPTION_SIZE,
    OPTION_ROOT,
    OPTION_NAME,
    OPTION_HOST,
    OPTION_DEVICE,
    OPTION_GPU_BLOCKS,
    OPTION_GPU_P2P,
    OPTION_GPU_ENGINE,
    OPTION_TRANSPORTS,
    OPTION_RAILS,
    OPTION_TCP_THREADS,
    OPTION_PORTS,
    OPTION_INIT_TIMEOUT,
    OPTION_OP_TIMEOUT,
    OPTION_PEER_TIMEOUT,
    OPTION_RAIL_TIMEOUT,
    OPTION_MAX_IN_FLIGHT,
    OPTION_SECRET,
    OPTION_ON_FAILURE,
    OPTION_HOLD_TIMEOUT,
    OPTION_SPLIT_FAILURE,
    OPTION_QUORUM,
    OPTION_JOIN,
    OPTION_MEMBERS_FILE,
    OPTION_LOG,
    OPTION_FEED,
    OPTION_DUMP_DIR,
    OPTION_COUNT
} option_id;

/* Ignores letter case and surrounding space, and takes '-' for '_'. Refuses an unknown name. */
belay_status option_find(const char *name, option_id *id);
const char *option_name(option_id id);
const char *option_variable(option_id id);
/* NULL if the default has to be worked out. */
const char *option_default(option_id id);

/* Sets the option's fields of `into`. A refusal begins with `source`. */
belay_status option_read(option_id id, const char *source, const char *value, settings *into);
/* In a form that option_read takes. Not for the secret. */
void option_write(option_id id, const settings *from, char text[OPTION_VALUE_MAX]);
