#include "window/ring.h"

#include <sys/param.h>

#define PASS_BYTES ((size_t)1 << 20)
#define ENTRY_COST ((size_t)8 << 10)

_Static_assert(RANKS_MAX <= 1 << (BELAY_ENTRY_SIGNAL - BELAY_ENTRY_PEER) &&
                   BELAY_MAX_SIGNALS - BELAY_ENTRY_FLUSH <=
                       1 << (BELAY_ENTRY_WINDOW - BELAY_ENTRY_SIGNAL) &&
                   BELAY_MAX_WINDOWS <= 1 << (64 - BELAY_ENTRY_WINDOW - 32),
               "a peer, a signal and a window's id fit an entry");

static uint64_t next_ticket(const belay_device_board *board)
{
    return __atomic_load_n(&board->consumed, __ATOMIC_ACQUIRE);
}

/* An entry, unpacked. */
typedef struct ring_request {
    uint64_t window;
    uint64_t offset;
    uint64_t bytes;
    int peer;
    int signal;
} ring_request;

static uint64_t field(uint64_t word, int first_bit, int end_bit)
{
    return word << (64 - end_bit) >> (64 - end_bit + first_bit);
}

/* False if the oldest is not published yet. Any thread may ask, if it passes no `request`. */
static bool read_oldest(const belay_device_board *board, ring_request *request)
{
    uint64_t ticket = next_ticket(board);
    const belay_ring_entry *entry = &board->entries[ticket % BELAY_RING_ENTRIES];
    uint64_t word = __atomic_load_n(&entry->published, __ATOMIC_ACQUIRE);
    if (field(word, BELAY_ENTRY_LAP, BELAY_ENTRY_HAS_DATA) != BELAY_LAP_OF(ticket))
        return false;

    bool has_data = field(word, BELAY_ENTRY_HAS_DATA, BELAY_ENTRY_PEER);
    if (request)
        *request = (ring_request){
            .window = field(word, BELAY_ENTRY_WINDOW, 64),
            .offset = has_data ? entry->offset : 0,
            .bytes = has_data ? entry->bytes : 0,
            .peer = (int)field(word, BELAY_ENTRY_PEER, BELAY_ENTRY_SIGNAL),
            .signal = (int)field(word, BELAY_ENTRY_SIGNAL, BELAY_ENTRY_WINDOW) + BELAY_ENTRY_FLUSH};
    return true;
}

bool ring_is_empty(const belay_device_board *board)
{
    /* Twice, or an entry that is consumed and reused in between would pass for none. */
    uint64_t ticket = next_ticket(board);
    return !read_oldest(board, NULL) && ticket == next_ticket(board);
}

int ring_waiting_for(const ring *self)
{
    ring_request entry;
    if (read_oldest(self->board, &entry))
        return entry.peer;
    return self->unanswered ? __builtin_ctzll(self->unanswered) : -1;
}

/* False if the link is full before the end. */
static bool send_entry(ring *self, links *peers, const ring_request *entry, uint64_t ticket)
{
    const char *data = self->slots;
    if (entry->bytes) {
        data += ticket % BELAY_RING_ENTRIES * BELAY_RING_SLOT_BYTES;
        self->unflushed |= UINT64_C(1) << entry->peer;
    }
    do {
        size_t bytes = MIN(entry->bytes - self->sent, links_chunk_max(peers));
        window_message message = {.window = entry->window,
                                  .offset = entry->offset + self->sent,
                                  .signal = self->sent + bytes == entry->bytes ? entry->signal : -1,
                                  .kind = MESSAGE_PUT};
        if (!message_send(peers, entry->peer, &message, bytes ? data + self->sent : NULL, bytes))
            return false;
        self->sent += bytes;
    } while (self->sent < entry->bytes);
    self->sent = 0;
    return true;
}

static bool run_flushes(ring *self, links *peers)
{
    self->unanswered &= ~links_left(peers);
    if (!self->unanswered && self->board->flushed != self->flush_covers)
        __atomic_store_n(&self->board->flushed, self->flush_covers, __ATOMIC_RELEASE);

    bool starts = !self->unanswered && self->flush_covers != self->flush_wanted;
    if (starts) {
        self->flush_covers = self->flush_wanted;
        self->unasked = self->unanswered = self->unflushed;
        self->unflushed = 0;
    }
    return message_spread(peers, &self->unasked, MESSAGE_FLUSH) || starts;
}

static bool is_sound(const ring *self, const ring_request *entry, const roster *group)
{
    return entry->peer < group->size && entry->peer != group->rank &&
           entry->bytes <= (self->slots ? BELAY_RING_SLOT_BYTES : 0) && entry->bytes >= self->sent;
}

bool ring_forward(ring *self, abort_scope *scope, links *peers, const roster *group)
{
    size_t spent = 0;
    for (ring_request entry; spent < PASS_BYTES && read_oldest(self->board, &entry);) {
        uint64_t ticket = next_ticket(self->board);
        if (entry.signal == BELAY_ENTRY_FLUSH) {
            self->flush_wanted = ticket + 1;
        } else if (!is_sound(self, &entry, group)) {
            abort_fail(scope, BELAY_ERR_DEVICE, group->rank,
                       "a kernel of rank %d has written over the proxy's ring", group->rank);
            return false;
        } else if (!send_entry(self, peers, &entry, ticket)) {
            break;
        }
        /* Release: a kernel overwrites the entry and its slot once it sees this. */
        __atomic_store_n(&self->board->consumed, ticket + 1, __ATOMIC_RELEASE);
        spent += entry.bytes + ENTRY_COST;
    }
    return run_flushes(self, peers) || spent > 0;
}
