#include "transport/shm.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/fd.h"
#include "util/refusal.h"

/* Processors fetch cache lines in pairs. */
#define LINE_PAIR 128
/* A smaller chunk gains less from a trade than the look at the peer's credit costs. */
#define TRADE_FROM_BYTES 512
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* The stamp, the label and the first 32 bytes of payload share one line. */
typedef struct shm_cell {
    _Alignas(LINE_PAIR) _Atomic uint32_t stamp; /* the chunk's number plus one */
    uint32_t bytes;
    char label[SHM_LABEL_BYTES];
    union {
        char payload[SHM_CELL_PAYLOAD];
        uint8_t slot; /* of a larger one */
    };
} shm_cell;

_Static_assert(sizeof(shm_cell) == LINE_PAIR, "a cell is a pair of cache lines");

/* All zero is an empty ring, so that a new inbox needs no writing. */
struct shm_ring {
    shm_cell cells[SHM_CELLS];
    _Alignas(LINE_PAIR) _Atomic uint32_t released;
    _Atomic uint32_t writer_sleeps;
    uint8_t returned[SHM_CELLS]; /* for each released cell: a slot, or SHM_NO_SLOT */
    _Alignas(LINE_PAIR) char slots[];
};

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Staggered, or the slots of medium chunks would all compete for the same cache sets. */
static size_t slot_stride(const shm_shape *shape)
{
    return shape->chunk_max + (size_t)(4096 + 512);
}

static size_t ring_bytes(const shm_shape *shape)
{
    size_t page = page_bytes();
    return (sizeof(shm_ring) + SHM_SLOTS * slot_stride(shape) + page - 1) / page * page;
}

static size_t sender_bytes(const shm_shape *shape)
{
    return (size_t)shape->channels * ring_bytes(shape);
}

static size_t inbox_bytes(const shm_shape *shape)
{
    return page_bytes() + (size_t)shape->senders * sender_bytes(shape);
}

belay_status shm_inbox_new(const shm_shape *shape, int *fd)
{
    int inbox = fd_adopt(memfd_create("belay-inbox", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (inbox < 0 || ftruncate(inbox, (off_t)inbox_bytes(shape)) < 0 ||
        fcntl(inbox, F_ADD_SEALS, SEALS) < 0) {
        fd_close(&inbox);
        return refuse_errno("make a shared-memory inbox");
    }
    *fd = inbox;
    return BELAY_OK;
}

static void *map_part(int fd, size_t offset, size_t bytes)
{
    void *part = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (part == MAP_FAILED)
        return NULL;
    /* A forked child must not keep a dead rank's memory alive. */
    if (madvise(part, bytes, MADV_DONTFORK) < 0) {
        munmap(part, bytes);
        return NULL;
    }
    return part;
}

belay_status shm_map(int fd, const shm_shape *shape, int sender, shm_view *view)
{
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || fstat(fd, &file) < 0)
        return refuse_errno("inspect a shared-memory inbox");
    if ((seals & SEALS) != SEALS || (size_t)file.st_size != inbox_bytes(shape))
        return refuse(BELAY_ERR_MISMATCH, "a neighbour's inbox has another layout; do all ranks "
                                          "run the same version of Belay?");

    bool is_owner = sender == SHM_ALL_SENDERS;
    shm_view made = {.shape = *shape, .first_sender = is_owner ? 0 : sender};
    made.ring_bytes = (size_t)(is_owner ? shape->senders : 1) * sender_bytes(shape);
    size_t offset = page_bytes() + (size_t)made.first_sender * sender_bytes(shape);
    made.reader_sleeps = map_part(fd, 0, page_bytes());
    if (made.reader_sleeps)
        made.rings = map_part(fd, offset, made.ring_bytes);
    if (!made.rings) {
        belay_status status = refuse_errno("map a shared-memory inbox");
        shm_unmap(&made);
        return status;
    }
    *view = made;
    return BELAY_OK;
}

void shm_unmap(shm_view *view)
{
    if (view->reader_sleeps)
        munmap((void *)view->reader_sleeps, page_bytes());
    if (view->rings)
        munmap(view->rings, view->ring_bytes);
    *view = (shm_view){0};
}

static shm_ring *find_ring(const shm_view *view, int sender, int channel)
{
    size_t offset = (size_t)(sender - view->first_sender) * sender_bytes(&view->shape) +
                    (size_t)channel * ring_bytes(&view->shape);
    return (shm_ring *)(void *)(view->rings + offset);
}

void shm_writer_init(shm_writer *writer, const shm_view *view, int sender, int channel, int bell)
{
    *writer = (shm_writer){.ring = find_ring(view, sender, channel),
                           .slot_stride = slot_stride(&view->shape),
                           .reserved = SHM_NO_SLOT,
                           .reader_sleeps = view->reader_sleeps,
                           .reader_bell = bell};
    writer->slots[0] = writer->slots[1] = writer->ring->slots;
    for (int slot = SHM_SLOTS - 1; slot >= 0; slot--)
        writer->spare[writer->spare_count++] = (uint8_t)slot;
}

void shm_reader_init(shm_reader *reader, const shm_view *view, int sender, int channel, int bell)
{
    *reader = (shm_reader){.ring = find_ring(view, sender, channel),
                           .slot_stride = slot_stride(&view->shape),
                           .chunk_max = view->shape.chunk_max,
                           .writer_bell = bell};
}

void shm_pair(shm_writer *writer, shm_reader *reader)
{
    writer->slots[1] = reader->ring->slots;
    reader->opposite = writer;
}

/* ---- Slots ---- */

/* Whatever a peer has written, the result lies in one of the rings. */
static char *slot_address(const shm_writer *writer, unsigned slot)
{
    return writer->slots[slot / SHM_SLOTS % 2] + slot % SHM_SLOTS * writer->slot_stride;
}

static uint8_t as_seen_opposite(uint8_t slot)
{
    return (uint8_t)((slot + SHM_SLOTS) % (2 * SHM_SLOTS));
}

static void take_credit(shm_writer *writer)
{
    uint32_t released = atomic_load(&writer->ring->released);
    while (writer->released != released && writer->released != writer->committed) {
        uint8_t slot = writer->ring->returned[writer->released++ % SHM_CELLS];
        if (slot == SHM_NO_SLOT || writer->spare_count == SHM_SLOTS)
            continue;
        memmove(writer->spare + 1, writer->spare, SHM_SLOTS - 1);
        writer->spare[0] = slot;
        writer->spare_count++;
    }
}

/* Keeps a slot that has just been read, if there is a spare one to give for it. */
static uint8_t trade(shm_writer *own, uint8_t slot)
{
    take_credit(own);
    if (own->spare_count == 0)
        return slot;
    uint8_t coldest = own->spare[0];
    memmove(own->spare, own->spare + 1, SHM_SLOTS - 1);
    own->spare[own->spare_count - 1] = as_seen_opposite(slot);
    return as_seen_opposite(coldest);
}

/* ---- Chunks ---- */

/* A sleeper sets its flag and then looks for news; a waker publishes news and then looks at the
 * flag. All four accesses are sequentially consistent, so at least one sees the other. */
static void wake(_Atomic uint32_t *sleeps, int bell)
{
    if (atomic_load(sleeps) && atomic_exchange(sleeps, 0))
        fd_ring(bell);
}

/* The reader's line is fetched only when the credit that is known has run out. */
static bool has_room(shm_writer *writer)
{
    if (writer->committed - writer->released < writer->depth)
        return true;
    take_credit(writer);
    return writer->committed - writer->released < writer->depth;
}

void *shm_reserve(shm_writer *writer, size_t bytes)
{
    bool is_small = bytes <= SHM_CELL_PAYLOAD;
    writer->depth = is_small ? SHM_CELLS : SHM_SLOTS;
    if (!has_room(writer))
        return NULL;
    if (is_small)
        return writer->draft;
    if (writer->reserved == SHM_NO_SLOT && writer->spare_count > 0)
        writer->reserved = writer->spare[--writer->spare_count];
    return writer->reserved == SHM_NO_SLOT ? NULL : slot_address(writer, writer->reserved);
}

void shm_commit(shm_writer *writer, size_t bytes, const void *label)
{
    shm_cell *cell = &writer->ring->cells[writer->committed % SHM_CELLS];
    if (bytes <= SHM_CELL_PAYLOAD) {
        const char *built = writer->draft;
        if (writer->depth == SHM_SLOTS) /* more was reserved than is sent */
            built = slot_address(writer, writer->reserved);
        if (bytes > 32)
            memcpy(cell->payload + 32, built + 32, SHM_CELL_PAYLOAD - 32);
        memcpy(cell->payload, built, 32);
    } else {
        cell->slot = writer->reserved;
        writer->reserved = SHM_NO_SLOT;
    }
    memcpy(cell->label, label, SHM_LABEL_BYTES);
    cell->bytes = (uint32_t)bytes;
    atomic_store(&cell->stamp, ++writer->committed);
    wake(writer->reader_sleeps, writer->reader_bell);
}

static const shm_cell *oldest_cell(const shm_reader *reader)
{
    return &reader->ring->cells[reader->released % SHM_CELLS];
}

void shm_prefetch(const shm_reader *reader)
{
    __builtin_prefetch(oldest_cell(reader));
}

bool shm_has_chunk(const shm_reader *reader)
{
    return atomic_load(&oldest_cell(reader)->stamp) == reader->released + 1;
}

const void *shm_peek(const shm_reader *reader, size_t *bytes, void *label)
{
    const shm_cell *cell = oldest_cell(reader);
    size_t length = cell->bytes;
    if (length > reader->chunk_max)
        return NULL;
    *bytes = length;
    memcpy(label, cell->label, SHM_LABEL_BYTES);
    if (length <= SHM_CELL_PAYLOAD)
        return cell->payload;
    if (reader->opposite)
        return slot_address(reader->opposite, as_seen_opposite(cell->slot));
    return reader->ring->slots + cell->slot % SHM_SLOTS * reader->slot_stride;
}

size_t shm_release(shm_reader *reader)
{
    const shm_cell *cell = oldest_cell(reader);
    size_t bytes = cell->bytes;
    uint8_t slot = bytes > SHM_CELL_PAYLOAD ? cell->slot : SHM_NO_SLOT;
    if (bytes >= TRADE_FROM_BYTES && reader->opposite)
        slot = trade(reader->opposite, slot);
    reader->ring->returned[reader->released % SHM_CELLS] = slot;
    atomic_store(&reader->ring->released, ++reader->released);
    wake(&reader->ring->writer_sleeps, reader->writer_bell);
    return bytes;
}

void shm_arm_reader(const shm_view *inbox)
{
    atomic_store(inbox->reader_sleeps, 1);
}

bool shm_arm_writer(shm_writer *writer)
{
    atomic_store(&writer->ring->writer_sleeps, 1);
    return !has_room(writer);
}
