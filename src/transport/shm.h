/* Shared memory between the ranks of one host. Each rank has an inbox, a sealed memfd that holds a
 * ring per sender and channel. Chunks are lent in place, and pages are touched only when used.
 *
 * Writing to memory that another core has read costs as much as that reading did. So the two rings
 * of a pair may trade slots: a reader keeps the one that is now in its cache for its own next
 * chunk, and hands back an idle one. Each writer always has SHM_SLOTS, spare or in flight.
 *
 * A ring has one writer and one reader, each under its own engine's lock. Neither blocks. */
#pragma once

#include <belay.h>
#include <stdatomic.h>
#include <stdbool.h>

#define SHM_SLOTS 8  /* chunks in flight */
#define SHM_CELLS 32 /* the same, for chunks that fit in a cell */
#define SHM_LABEL_BYTES 24
#define SHM_CELL_PAYLOAD 96
#define SHM_NO_SLOT 0xff

/* The same at every rank. */
typedef struct shm_shape {
    int senders;
    int channels;
    size_t chunk_max; /* a multiple of 64 */
} shm_shape;

typedef struct shm_ring shm_ring;

/* A process's mapping of an inbox: of all its rings for the owner, of its own for a sender. */
typedef struct shm_view {
    shm_shape shape;
    _Atomic uint32_t *reader_sleeps; /* the inbox's first page */
    char *rings;
    size_t ring_bytes;
    int first_sender;
} shm_view;

#define SHM_ALL_SENDERS (-1)

belay_status shm_inbox_new(const shm_shape *shape, int *fd);
/* Refuses an inbox of another shape, or one that could shrink. */
belay_status shm_map(int fd, const shm_shape *shape, int sender, shm_view *view);
/* Harmless on a zeroed view. */
void shm_unmap(shm_view *view);

typedef struct shm_writer {
    /* A small chunk is built here, so that the line that the reader polls is written in one go. */
    _Alignas(16) char draft[SHM_CELL_PAYLOAD];
    shm_ring *ring;
    /* A writer's slots below SHM_SLOTS are in its own ring, and the rest in the opposite one. */
    char *slots[2];
    size_t slot_stride;
    uint8_t spare[SHM_SLOTS]; /* the last is the likeliest to be in the cache */
    uint8_t spare_count;
    uint8_t reserved; /* a slot, or SHM_NO_SLOT */
    uint32_t committed;
    uint32_t released; /* as last read */
    uint32_t depth;    /* what the last reservation needed */
    _Atomic uint32_t *reader_sleeps;
    int reader_bell;
} shm_writer;

typedef struct shm_reader {
    shm_ring *ring;
    shm_writer *opposite; /* or NULL */
    size_t slot_stride;
    size_t chunk_max;
    uint32_t released;
    int writer_bell;
} shm_reader;

void shm_writer_init(shm_writer *writer, const shm_view *view, int sender, int channel, int bell);
void shm_reader_init(shm_reader *reader, const shm_view *view, int sender, int channel, int bell);
/* Lets the two rings between this rank and a peer trade slots. Both ends do so before any use. */
void shm_pair(shm_writer *writer, shm_reader *reader);

/* NULL if the ring is full. */
void *shm_reserve(shm_writer *writer, size_t bytes);
void shm_commit(shm_writer *writer, size_t bytes, const void *label);

/* Starts fetching what shm_has_chunk looks at. */
void shm_prefetch(const shm_reader *reader);
bool shm_has_chunk(const shm_reader *reader);
/* After shm_has_chunk. NULL if the chunk claims to be longer than a chunk can be. */
const void *shm_peek(const shm_reader *reader, size_t *bytes, void *label);
/* Returns the chunk's length. */
size_t shm_release(shm_reader *reader);

/* Before sleeping. The next commit to any ring of this inbox rings the reader's bell, once. Check
 * shm_has_chunk afterwards. */
void shm_arm_reader(const shm_view *inbox);
/* The next release rings the writer's bell, once. False if its last reservation would now work. */
bool shm_arm_writer(shm_writer *writer);
