/* One window: the handle that the user holds, which is never freed, and what it stands for. */
#pragma once

#include <stdatomic.h>

#include "link/roster.h"
#include "progress/ledger.h"

typedef enum window_state {
    WINDOW_CREATING,
    WINDOW_READY,
    WINDOW_UNMADE, /* its create has failed */
    WINDOW_DESTROYED
} window_state;

typedef struct window_peer {
    /* Its memory, where this rank can write to it: a device address, for a device window. */
    char *memory;
    uint64_t bytes;
    uint64_t id; /* its name for the window */
} window_peer;

/* What ranks tell each other in each round of a create. Plain bytes, the same on the wire. */
typedef struct window_note {
    uint64_t is_ok;
    uint64_t mapped_bytes; /* of the device allocation that holds the window */
    uint64_t offset;       /* of the window in it */
} window_note;

#define WINDOW_ROUNDS 2

/* Whoever creates it fills it in. It is constant from the last round on, but for the counts. */
typedef struct window {
    belay_window *handle;
    uint64_t id;
    /* Where the host delivers. Either is NULL if only GPUs write to it. */
    char *memory;
    uint64_t *counters;
    int *status; /* what kernels read; NULL for a host window */
    struct gpu_window *on_gpu;
    /* Frees the memory and counters, however far they were made. On a worker. */
    void (*release)(struct window *self);
    int size;
    window_peer peers[RANKS_MAX];

    /* With the engine lock held. */
    bool is_open;                  /* for what peers send */
    uint64_t *promised;            /* like the counters: the sums of belay_wait_next_signals */
    uint64_t heard[WINDOW_ROUNDS]; /* a bit for each rank */
    window_note notes[WINDOW_ROUNDS][RANKS_MAX];
} window;

struct belay_window {
    belay_comm *comm;
    atomic_int state;
    atomic_int users; /* callers that read `live`, which stays while they have seen WINDOW_READY */
    window *live;
    uint32_t number; /* how many this rank has created before, on the communicator */
    bool is_on_device;
    /* A host window has its base, bytes, rank, size and signals here too. */
    belay_device_window view;
    belay_window *older;
};

/* The place of a sender's signal among a window's counters, and how many those are. */
size_t window_counter_index(int signals, int sender, int signal);
size_t window_counter_count(int signals, int size);

bool window_holds(uint64_t window_bytes, uint64_t offset, uint64_t bytes);
/* Memory is touched only when it is used; this refuses what the machine could never hold. */
belay_status window_check_host_memory(uint64_t bytes);

/* ---- For a posted wait, with the engine lock held ---- */

/* Just before it enters the ledger: settles the count at which it ends. */
void window_accept_wait(posted_op *wait);
/* Only if the window's counters are the host's. */
uint64_t window_count_for(const posted_op *wait);
