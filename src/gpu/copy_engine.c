#include "gpu/copy_engine.h"

#include <string.h>

/* CUDA takes fewer than 256 waits and writes in one call. */
#define BATCH_MAX 128
#define BYTES_PER_BLOCK ((size_t)32 << 10)

void copy_engine_start(copy_engine *engine, copy_signals *own)
{
    for (int peer = 0; peer < engine->geometry->size; peer++)
        for (int slot = 0; slot < RING_SLOTS; slot++)
            own[peer].is_free[slot] = 1;
    atomic_store(&engine->own, own);
}

static void open_for_good(uint64_t words[2])
{
    for (int i = 0; i < 2; i++)
        __atomic_store_n((uint32_t *)&words[i] + 1, 1, __ATOMIC_RELEASE);
}

void copy_engine_halt(copy_engine *engine)
{
    copy_signals *own = atomic_load(&engine->own);
    if (!own)
        return;
    __atomic_store_n(&own[engine->rank].has_failed, 1, __ATOMIC_SEQ_CST);
    for (int peer = 0; peer < engine->geometry->size; peer++) {
        open_for_good(own[peer].is_full);
        open_for_good(own[peer].is_free);
        open_for_good(own[peer].has_signature);
    }
}

static uint64_t rounds_of(uint64_t segment_bytes, uint64_t round_bytes)
{
    return segment_bytes ? (segment_bytes + round_bytes - 1) / round_bytes : 1;
}

size_t copy_engine_entries(const copy_engine *engine, const schedule *steps, uint64_t segment_bytes)
{
    size_t ranks = (size_t)engine->geometry->size;
    size_t piece = geometry_copy_piece(engine->geometry, steps, segment_bytes);
    /* A peer costs a step up to six waits and writes, and two copies. */
    size_t batches = 1 + 6 * ranks / BATCH_MAX;
    size_t per_step = batches + 1 + (engine->uses_memcpy ? 2 * ranks : 0);
    return rounds_of(segment_bytes, piece * steps->parts) * steps->step_count * per_step +
           2 * batches + 1;
}

/* ---- One operation ---- */

typedef struct enqueuer {
    copy_engine *engine;
    launch_header *header;
    const collective_work *work;
    CUstream stream;
    CUdeviceptr cell;
    uint32_t copies;
    CUresult result; /* the first error; nothing is enqueued after it */
    unsigned batched;
    CUstreamBatchMemOpParams batch[BATCH_MAX];
} enqueuer;

static uint32_t length_of(const collective_work *work, uint64_t round_offset, uint32_t part)
{
    return piece_length(work->segment_bytes, round_offset + (uint64_t)part * work->piece_bytes,
                        work->piece_bytes);
}

static uint64_t round_bytes_of(const collective_work *work)
{
    return (uint64_t)work->piece_bytes * work->program.parts;
}

uint32_t copy_engine_count_copies(const launch_header *header)
{
    const collective_work *work = arguments_collectives(header);
    const schedule_step *steps = arguments_at(header, work->program.steps);
    const schedule_move *moves = arguments_at(header, work->program.moves);
    uint32_t copies = 0;
    for (uint64_t offset = 0; offset < work->segment_bytes; offset += round_bytes_of(work))
        for (uint32_t step = 0; step < work->program.step_count; step++)
            for (uint32_t i = 0; i < steps[step].moves; i++)
                copies += length_of(work, offset, moves[steps[step].first_move + i].part) > 0;
    return copies;
}

static void flush(enqueuer *out)
{
    if (out->batched && out->result == CUDA_SUCCESS)
        out->result = cuda.cuStreamBatchMemOp(out->stream, out->batched, out->batch, 0);
    out->batched = 0;
}

static CUstreamBatchMemOpParams *next_in_batch(enqueuer *out)
{
    if (out->batched == BATCH_MAX)
        flush(out);
    return memset(&out->batch[out->batched++], 0, sizeof out->batch[0]);
}

/* CUDA puts a fence before each write, so a signal comes after every byte before it. */
static void write_word(enqueuer *out, CUdeviceptr address, uint32_t value)
{
    CUstreamBatchMemOpParams *write = next_in_batch(out);
    write->writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    write->writeValue.address = address;
    write->writeValue.value = value;
}

static void write_long_word(enqueuer *out, CUdeviceptr address, uint64_t value)
{
    CUstreamBatchMemOpParams *write = next_in_batch(out);
    write->writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    write->writeValue.address = address;
    write->writeValue.value64 = value;
}

/* Word `index` of an array in what `owner` keeps for `peer`. */
static CUdeviceptr word_of(const enqueuer *out, int owner, int peer, size_t array, uint64_t index)
{
    return out->engine->signals[owner] + (size_t)peer * sizeof(copy_signals) + array +
           index * sizeof(uint64_t);
}

static void signal_peer(enqueuer *out, int peer, size_t array, uint64_t index)
{
    write_word(out, word_of(out, peer, out->engine->rank, array, index), 1);
}

static void await_peer(enqueuer *out, int peer, size_t array, uint64_t index)
{
    CUdeviceptr word = word_of(out, out->engine->rank, peer, array, index);
    CUstreamBatchMemOpParams *wait = next_in_batch(out);
    wait->waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64;
    wait->waitValue.address = word;
    wait->waitValue.value64 = SIGNAL_OPEN;
    wait->waitValue.flags = CU_STREAM_WAIT_VALUE_AND;
    write_word(out, word, 0);
}

/* Before the step's moves, waits for each message's slot; after them, hands it to the peer. */
static void pass_slots(enqueuer *out, const schedule_step *step, uint64_t offset, bool is_after)
{
    const size_t full = offsetof(copy_signals, is_full);
    const size_t vacant = offsetof(copy_signals, is_free);
    const schedule_message *messages = arguments_at(out->header, out->work->program.messages);
    for (uint32_t i = 0; i < (uint32_t)step->sends + step->receives; i++) {
        const schedule_message *message = &messages[step->first_message + i];
        if (!message->cells || !length_of(out->work, offset, message->part))
            continue;
        bool is_send = i < step->sends;
        uint64_t *slots =
            is_send ? &out->engine->sends_to_second_slot : &out->engine->receives_in_second_slot;
        uint64_t slot = *slots >> message->peer & 1;
        if (is_after) {
            signal_peer(out, message->peer, is_send ? full : vacant, slot);
            *slots ^= UINT64_C(1) << message->peer;
        } else {
            await_peer(out, message->peer, is_send ? vacant : full, slot);
        }
    }
}

static CUdeviceptr address_of(const enqueuer *out, schedule_port port, bool is_source,
                              uint64_t offset)
{
    const collective_work *work = out->work;
    if (port.place < 0)
        return (uintptr_t)(port.place == PORT_INPUT ? work->send : work->recv) + offset +
               port.index * work->segment_bytes;
    return (uintptr_t)lone_step_slot(out->header, port.place, is_source) +
           (size_t)port.index * work->piece_bytes;
}

static void copy(enqueuer *out, const schedule_move *move, uint64_t round_offset)
{
    const collective_work *work = out->work;
    const schedule_port *ports = arguments_at(out->header, work->program.ports);
    uint64_t offset = round_offset + (uint64_t)move->part * work->piece_bytes;
    CUdeviceptr from = address_of(out, ports[move->first_port], true, offset);
    for (uint32_t i = 1; i <= move->destinations && out->result == CUDA_SUCCESS; i++) {
        CUdeviceptr to = address_of(out, ports[move->first_port + i], false, offset);
        if (to != from)
            out->result = cuda.cuMemcpyAsync(to, from, length_of(work, round_offset, move->part),
                                             out->stream);
    }
}

static void make_moves(enqueuer *out, const schedule_step *step, uint64_t offset)
{
    const collective_work *work = out->work;
    const schedule_move *moves = arguments_at(out->header, work->program.moves);
    const schedule_port *ports = arguments_at(out->header, work->program.ports);
    bool needs_kernel = false;
    for (const schedule_move *move = &moves[step->first_move];
         move < &moves[step->first_move + step->moves]; move++) {
        if (!length_of(work, offset, move->part))
            continue;
        flush(out);
        out->copies++;
        if (out->engine->uses_memcpy && move_is_a_copy(move, ports, work->signature.redop))
            copy(out, move, offset);
        else
            needs_kernel = true;
    }

    uint32_t blocks = (uint32_t)(work->piece_bytes / BYTES_PER_BLOCK) + 1;
    uint32_t most = out->engine->geometry->blocks;
    grid shape = {blocks < most ? blocks : most, BLOCK_THREADS_MAX};
    if (needs_kernel && out->result == CUDA_SUCCESS)
        out->result = kernel_set_launch(&out->engine->device->kernels, out->header, shape,
                                        out->stream, false);
}

static void enqueue_step(enqueuer *out, uint32_t index, uint64_t offset)
{
    const copy_engine *engine = out->engine;
    const schedule_step *steps = arguments_at(out->header, out->work->program.steps);
    out->header->lone = (lone_step){.round_offset = offset,
                                    .from_second_slot = engine->receives_in_second_slot,
                                    .to_second_slot = engine->sends_to_second_slot,
                                    .slots_offset = engine->geometry->copy_slots_offset,
                                    .slot_bytes = engine->geometry->copy_slot_bytes,
                                    .step = (uint16_t)index,
                                    .skips_copies = engine->uses_memcpy};
    pass_slots(out, &steps[index], offset, false);
    make_moves(out, &steps[index], offset);
    write_word(out, out->cell + offsetof(host_cell, copies_done), out->copies);
    pass_slots(out, &steps[index], offset, true);
}

/* Two turns suffice: a peer starts its next but one only after it has had this rank's next. */
static void send_signatures(enqueuer *out, uint32_t turn)
{
    const copy_engine *engine = out->engine;
    uint64_t words[2];
    memcpy(words, &out->work->signature, sizeof words);
    for (int peer = 0; peer < engine->geometry->size; peer++) {
        if (peer == engine->rank)
            continue;
        for (uint32_t i = 0; i < 2; i++)
            write_long_word(
                out,
                word_of(out, peer, engine->rank, offsetof(copy_signals, signatures), 2 * turn + i),
                words[i]);
        signal_peer(out, peer, offsetof(copy_signals, has_signature), turn);
    }
}

static void finish(enqueuer *out, uint32_t turn)
{
    const copy_engine *engine = out->engine;
    finish_arguments arguments = {out->header->context, out->work->signature, turn, {0}};
    for (int peer = 0; peer < engine->geometry->size; peer++) {
        arguments.signals[peer] = device_pointer(engine->signals[peer]);
        if (peer != engine->rank)
            await_peer(out, peer, offsetof(copy_signals, has_signature), turn);
    }
    flush(out);
    if (out->result == CUDA_SUCCESS)
        out->result = kernel_set_finish(&engine->device->kernels, &arguments, out->stream);
}

CUresult copy_engine_enqueue(copy_engine *engine, launch_header *header, uint32_t run,
                             CUstream stream, bool *will_finish)
{
    const collective_work *work = arguments_collectives(header);
    enqueuer out = {.engine = engine,
                    .header = header,
                    .work = work,
                    .stream = stream,
                    .cell = (uintptr_t)header->context.page + offsetof(kernel_page, cells) +
                            header->context.cell * sizeof(host_cell)};
    uint32_t turn = engine->operations++ % 2;

    write_word(&out, out.cell + offsetof(host_cell, copies_done), 0);
    write_word(&out, out.cell + offsetof(host_cell, started), run);
    send_signatures(&out, turn);
    for (uint64_t offset = 0; offset < work->segment_bytes; offset += round_bytes_of(work))
        for (uint32_t step = 0; step < work->program.step_count; step++)
            enqueue_step(&out, step, offset);

    /* What is on the stream already must be followed to its end, whatever became of the rest. */
    CUresult first_error = out.result;
    if (first_error != CUDA_SUCCESS) {
        copy_engine_halt(engine);
        out.result = CUDA_SUCCESS;
    }
    finish(&out, turn);
    *will_finish = out.result == CUDA_SUCCESS;
    return first_error != CUDA_SUCCESS ? first_error : out.result;
}
