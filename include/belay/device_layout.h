/* The memory that <belay_device.cuh> shares with the library. Not for programs; but their kernels
 * have it compiled in, so fields keep their places for good. It includes nothing, for NVRTC. */
#ifndef BELAY_DEVICE_LAYOUT_H
#define BELAY_DEVICE_LAYOUT_H

/* Reading a window's status from the host costs more than a signal. So a read that finds it healthy
 * is good for this long, and abort and destroy outwait that. */
#define BELAY_LEASE_NANOS 200000

#define BELAY_RING_ENTRIES 256
#define BELAY_RING_SLOT_BYTES 32768

#define BELAY_ENTRY_NO_SIGNAL (-1)
#define BELAY_ENTRY_FLUSH (-2)

/* A request to the proxy. That with ticket t is entry t % BELAY_RING_ENTRIES. */
typedef struct belay_ring_entry {
    unsigned long long published; /* released after the rest and after the slot's data */
    unsigned long long offset;    /* these two count only if it has data */
    unsigned long long bytes;
    unsigned long long unused;
} belay_ring_entry;

/* The first bit of each field of `published`. It holds all of a request with no data, which thus
 * crosses the bus as one store with no fence in between. */
enum {
    BELAY_ENTRY_LAP = 0, /* tells it from the entry that was there before */
    BELAY_ENTRY_HAS_DATA = 2,
    BELAY_ENTRY_PEER = 3,
    BELAY_ENTRY_SIGNAL = 11, /* or a negative value from above; less BELAY_ENTRY_FLUSH */
    BELAY_ENTRY_WINDOW = 24  /* the peer's name for it */
};
#define BELAY_LAP_OF(ticket) (((ticket) / BELAY_RING_ENTRIES + 1) % 4)

typedef enum belay_report_kind {
    BELAY_REPORT_NONE,
    BELAY_REPORT_BAD_PEER,
    BELAY_REPORT_BAD_SIGNAL,
    BELAY_REPORT_BAD_RANGE,
    BELAY_REPORT_NO_SOURCE,
    BELAY_REPORT_LATE_SIGNAL,
    BELAY_REPORT_SENDER_LEFT,
    BELAY_REPORT_FULL_RING,
    BELAY_REPORT_LATE_FLUSH
} belay_report_kind;

/* Why a kernel wants the communicator to fail. */
typedef struct belay_report {
    unsigned kind; /* released after the rest */
    unsigned window;
    int peer;
    int signal;
    unsigned long long wanted; /* a count of signals; or a put's bytes */
    unsigned long long found;  /* the count so far; or its offset */
    unsigned long long limit;  /* the timeout; or the size that it exceeds */
} belay_report;

/* In pinned host memory, one for each communicator. */
typedef struct belay_device_board {
    /* The host writes these. */
    unsigned long long consumed; /* entries before this ticket are free again */
    unsigned long long flushed;  /* those before this one are in the peers' windows */
    unsigned long long now;      /* the host's clock, which skips the pauses of the process */
    unsigned long long left;     /* a bit for each peer that will send nothing more */
    unsigned long long is_halted;
    unsigned long long unused[11];

    /* Kernels write these. */
    belay_report report;
    unsigned long long unused_too[11];
    belay_ring_entry entries[BELAY_RING_ENTRIES];
} belay_device_board;

/* The same communicator's words in device memory. They are never freed. */
typedef struct belay_device_queue {
    unsigned long long tickets;
    unsigned long long consumed; /* as last read from the board */
    unsigned long long has_report;
    /* The cause, once a kernel has seen it in any window. The leases of the others may still run,
     * but no signal must follow a put that has failed. */
    unsigned failure;
} belay_device_queue;

typedef struct belay_device_peer {
    char *memory; /* NULL: data goes through the ring */
    unsigned long long bytes;
    unsigned long long *signals; /* this rank's counters there; NULL: through the ring */
    unsigned long long window;   /* its name for the window */
} belay_device_peer;

#define BELAY_GUARD_CLOSED 0x80000000u
#define BELAY_LEASE_REVOKED 0xffffffffffffffffull

/* A cache line that seldom changes, so that the nearest part of the L2 cache can keep a copy. */
typedef struct belay_device_lease {
    unsigned long long start; /* on the GPU's clock; revoked for good when the guard is closed */
    unsigned long long unused[15];
} belay_device_lease;

/* In device memory, between its lease and a belay_device_peer for each rank. These, `status` and
 * `queue` are never freed; all else may be touched only while counted in `users`. */
typedef struct belay_device_guard {
    unsigned users; /* and BELAY_GUARD_CLOSED, once a kernel has seen an error in `status` */
    unsigned number;
    unsigned long long reserved;
    unsigned long long polled_at;
    const int *status; /* a belay_status, in pinned host memory */
    belay_device_board *board;
    belay_device_queue *queue;
    char *slots; /* the ring's data, in pinned host memory */
    unsigned long long unused[9];
} belay_device_guard;

/* The meaning of belay_device_window's `opaque`. */
enum {
    BELAY_OPAQUE_GUARD,
    BELAY_OPAQUE_COUNTERS, /* a row for each sender */
    BELAY_OPAQUE_TIMEOUT,  /* in nanoseconds */
    BELAY_OPAQUE_QUEUE
};

/* A row has cache lines of its own, since a GPU writes some rows and the host others. */
#define BELAY_ROW_LENGTH(signals) (((signals) + 15) / 16 * 16)

#endif
