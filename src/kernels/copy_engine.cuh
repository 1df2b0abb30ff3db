/* The copy engine's short kernels. The stream does the waiting before each. */
#pragma once

#include "kernels/halt.cuh"
#include "kernels/moves.cuh"

/* One step of a schedule, with each move shared among all the lanes of the grid. */
template <class Total> __device__ inline void run_lone_step()
{
    __syncthreads();
    const kernel_context &context = header().context;
    const lone_step &lone = header().lone;
    if (const int peer = lane_thread(); peer < context.size) {
        places().from[peer] = lone_step_slot(&header(), peer, true);
        places().to[peer] = lone_step_slot(&header(), peer, false);
    }
    /* The stream has stored `started`. */
    bool ok =
        threadIdx.x != 0 || may_run(context, device_wide(context.state->lease_start).load(relaxed),
                                    device_wide(context.state->gave_up).load(relaxed));
    if (!__syncthreads_and(ok))
        return;

    const collective_work &work = *argument_at<collective_work>(header().collectives);
    const schedule_step &step = argument_at<schedule_step>(work.program.steps)[lone.step];
    const schedule_port *ports = argument_at<schedule_port>(work.program.ports);
    const uint32_t lanes = gridDim.x * LANES_PER_BLOCK;
    const uint32_t lane = lane_in_block() * gridDim.x + blockIdx.x;
#pragma unroll 1
    for (uint32_t i = step.first_move; i < step.first_move + step.moves; i++) {
        bound_move move = bind_move(header().collectives, i, lone.round_offset);
        if (lone.skips_copies && move_is_a_copy(&move.move(), ports, work.signature.redop))
            continue;
        const uint32_t share = (move.end / lanes / lane_stride + 1) * lane_stride;
        move.begin = lane * share;
        move.end = min(move.end, move.begin + share);
        make_move<Total>(move);
    }
}

/* Ends an operation. It waits only if that has failed, for the host to record why. */
__device__ inline void run_finish(const finish_arguments &args)
{
    const kernel_context &context = args.context;
    launch_run run{context};
    const int peer = threadIdx.x;
    if (run.begin(false) && peer < context.size) {
        const op_signature &theirs = args.signals[context.rank][peer].signatures[args.turn];
        /* A rank that halts opens its own waits, and its stream then signals stale slots. */
        bool has_failed = system_wide(args.signals[peer][peer].has_failed).load(relaxed);
        bool has_halted =
            system_wide(args.signals[context.rank][context.rank].has_failed).load(relaxed);
        if (has_failed)
            system_wide(context.page->halted_peer).store(peer + 1, relaxed);
        if (has_failed || has_halted)
            await_halt(context, peer);
        else if (peer != context.rank)
            check_signature(context, peer, signature_words::of(args.signature),
                            signature_words::read(theirs));
    }
    run.end([] {}, [] {});
}
