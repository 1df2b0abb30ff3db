#include "link/window.h"

_Static_assert(LINK_DEPTH <= 16 && (LINK_DEPTH & (LINK_DEPTH - 1)) == 0,
               "slots keep their order when sequence numbers wrap, and each has a bit");

/* The first chunk after all that the receipt knows of. */
static uint32_t receipt_end(channel_receipt receipt)
{
    if (receipt.arrived == 0)
        return receipt.released;
    return receipt.released + 32 - (uint32_t)__builtin_clz(receipt.arrived);
}

bool receipt_covers(channel_receipt receipt, uint32_t sequence)
{
    if (count_is_before(sequence, receipt.released))
        return true;
    uint32_t place = sequence - receipt.released;
    return place < LINK_DEPTH && (receipt.arrived >> place & 1);
}

bool send_window_has_room(const send_window *window)
{
    return window->committed - window->released < LINK_DEPTH;
}

void send_window_commit(send_window *window, uint32_t bytes, const chunk_label *label)
{
    *send_window_at(window, window->committed++) =
        (sent_chunk){.label = *label, .bytes = bytes, .stage = CHUNK_QUEUED};
}

bool send_window_borrows(const send_window *window, const void *data)
{
    for (uint32_t sequence = window->released; sequence != window->committed; sequence++) {
        const sent_chunk *chunk = &window->chunks[sequence % LINK_DEPTH];
        if (chunk->lent == data && chunk->stage != CHUNK_ARRIVED)
            return true;
    }
    return false;
}

bool send_window_believes(const send_window *window, channel_receipt receipt)
{
    return !count_is_before(window->committed, receipt_end(receipt));
}

void send_window_take_credit(send_window *window, channel_receipt receipt)
{
    if (count_is_before(window->released, receipt.released))
        window->released = receipt.released;
}

landing receive_window_land(receive_window *window, uint32_t sequence, const landed_chunk *chunk)
{
    if (receipt_covers(window->receipt, sequence))
        return LANDING_DUPLICATE;
    uint32_t place = sequence - window->receipt.released;
    if (place >= LINK_DEPTH)
        return LANDING_WITHOUT_CREDIT;

    window->chunks[sequence % LINK_DEPTH] = *chunk;
    window->receipt.arrived |= 1U << place;
    return LANDING_NEW;
}

const landed_chunk *receive_window_oldest(const receive_window *window)
{
    if (!(window->receipt.arrived & 1))
        return NULL;
    return &window->chunks[window->receipt.released % LINK_DEPTH];
}

void receive_window_release(receive_window *window)
{
    window->receipt.released++;
    window->receipt.arrived >>= 1;
}

bool receive_window_owes_credit(const receive_window *window)
{
    return window->receipt.released != window->told &&
           receipt_end(window->receipt) - window->told > LINK_DEPTH / 2;
}
