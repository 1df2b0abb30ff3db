/* How a lane runs a channel: the sends to one peer, or the receives from one.
 *
 * Piece j goes through lane j % lanes of the mailbox, however many lanes each end has working on
 * it. Each goes through its pieces in order, so the first that is missing always has both ends'
 * care. */
#pragma once

#include "kernels/envelopes.cuh"
#include "kernels/lanes.cuh"

__device__ inline bool transfer_piece(const channel_work &channel, const transfer_work &transfer,
                                      uint32_t mailbox_lane, uint64_t offset, bool is_first,
                                      bool ok)
{
    const uint32_t bytes = piece_length(transfer.bytes, offset, transfer.piece_bytes);
    const signature_words signature = signature_words::of_transfer(transfer.bytes);

    message mine;
    mine.is_send = channel.is_send;
    mine.peer = channel.peer;
    if (!lane_agrees(lane_thread() == 0
                         ? mine.open(MAILBOX_TRANSFER, mailbox_lane, signature, bytes)
                         : ok && (is_first || still_runs())))
        return false;

    char *buffer = transfer.buffer + offset;
    copy_piece(channel.is_send ? buffer : places().from[channel.peer],
               channel.is_send ? places().to[channel.peer] : buffer, channel.is_send, bytes);
    if (!lane_agrees(!is_first || mine.check(signature)))
        return false;
    mine.close();
    return true;
}

__device__ inline letter letter_on(const channel_work &channel)
{
    return letter::of(header().context, header().mailboxes.envelopes, channel.peer,
                      channel.is_send);
}

/* The first lane's part in a transfer that has an envelope. If it is long, only the envelope's
 * thread learns the outcome, and the others go on to the mailbox meanwhile. */
__device__ __noinline__ bool pass_letter(const channel_work &channel, const transfer_work &transfer,
                                         uint32_t number)
{
    const kernel_context &context = header().context;
    letter own = letter_on(channel);
    own.number = number;
    const bool has_envelope = lane_thread() == LANE_THREADS - 1;
    bool ok = !has_envelope || own.pass_envelope(context, transfer.bytes, transfer.is_short);
    if (transfer.is_short)
        ok = lane_agrees(ok &&
                         own.pass_data<8>(context, transfer.buffer, transfer.bytes, lane_thread(),
                                          LANE_THREADS) &&
                         still_runs());
    if (has_envelope && ok)
        own.give_receipt();
    return ok;
}

__device__ inline void run_channel(uint32_t channel_offset, uint32_t lane)
{
    const channel_work &channel = *argument_at<channel_work>(channel_offset);
    const kernel_context &context = header().context;
    const int number = TRANSFER_CHANNEL(channel.peer, channel.is_send);
    if (!lane_agrees(lane_thread() != 0 || try_channel(context, number) ||
                     await_channel(context, number)))
        return;

    const uint32_t mailbox_lanes = shape_for(MAILBOX_TRANSFER, channel.peer).lanes;
    const bool has_letters = lane == 0 && has_envelopes(&header().mailboxes, channel.peer);
    auto letters = device_wide(*letter_on(channel).counter);
    const uint32_t before = has_letters ? letters.load(relaxed) : 0;
#pragma unroll 1
    for (uint32_t i = 0; i < channel.transfer_count; i++) {
        const transfer_work &transfer = argument_at<transfer_work>(channel.transfers)[i];
        const bool ok = !has_letters || pass_letter(channel, transfer, before + i + 1);
        if (transfer.is_short && !ok)
            return;
        if (transfer.is_short)
            continue;

        uint64_t row = 0;
#pragma unroll 1
        for (uint32_t column = lane;; column += channel.lanes) {
            if (column >= mailbox_lanes) {
                column = lane;
                row += uint64_t(mailbox_lanes) * transfer.piece_bytes;
            }
            const uint64_t offset = row + column * transfer.piece_bytes;
            if (offset >= transfer.bytes && offset != 0)
                break;
            if (!transfer_piece(channel, transfer, column, offset, row == 0, ok))
                return;
        }
    }
    if (has_letters && lane_thread() == 0)
        letters.store(before + channel.transfer_count, relaxed);
}
