#include "bare_exchange.h"

namespace
{

/* Under MPS a kernel that is stuck cannot be killed safely. */
constexpr unsigned MOST_POLLS = 10000000;

/* The floats travel with the round's number, in one 16-byte store. */
__device__ float2 swap_with(const bare_exchange &plan, int peer, unsigned round, float2 own)
{
    __stwt(plan.inboxes[peer]->packets[round % 2][plan.rank],
           {__float_as_uint(own.x), __float_as_uint(own.y), 0, round});
    const uint4 *from = plan.inboxes[plan.rank]->packets[round % 2][peer];
#pragma unroll 1
    for (unsigned polls = 1;; polls++) {
        uint4 packet;
        asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
                     : "l"(from)
                     : "memory");
        if (packet.w == round)
            return {__uint_as_float(packet.x), __uint_as_float(packet.y)};
        if (polls == MOST_POLLS || (polls % 1024 == 0 && plan.report->gave_up))
            break;
    }
    plan.report->gave_up = 1;
    return {};
}

__global__ void exchange(const __grid_constant__ bare_exchange plan, const float2 *send,
                         float2 *recv, bool is_captured)
{
    const int peer = threadIdx.x;
    bare_inbox *inbox = plan.inboxes[plan.rank];
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    const unsigned round = __ldcg(&inbox->round) + 1;
    float2 sum = peer < plan.ranks ? __ldcg(send) : float2{};
    if (peer == 0 && plan.reports)
        plan.report->started = round;
    if (peer < plan.ranks && peer != plan.rank)
        sum = swap_with(plan, peer, round, sum);
#pragma unroll
    for (int distance = BARE_RANKS_MAX / 2; distance; distance /= 2) {
        sum.x += __shfl_down_sync(~0U, sum.x, distance);
        sum.y += __shfl_down_sync(~0U, sum.y, distance);
    }
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    if (peer != 0)
        return;
    *recv = sum;
    inbox->round = round;
    if (!plan.reports)
        return;
    if (is_captured)
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else
        asm volatile("fence.acq_rel.sys;" ::: "memory");
    plan.report->done = round;
}

bool can_overlap;

} // namespace

cudaError_t bare_exchange_load()
{
    cudaFuncAttributes attributes = {};
    cudaError_t error = cudaFuncGetAttributes(&attributes, exchange);
    can_overlap = attributes.ptxVersion >= 90;
    return error;
}

cudaError_t bare_exchange_launch(const bare_exchange *plan, const void *send, void *recv,
                                 int is_captured, cudaStream_t stream)
{
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {1, 32, 0, stream, &overlap, can_overlap};
    return cudaLaunchKernelEx(&config, exchange, *plan, static_cast<const float2 *>(send),
                              static_cast<float2 *>(recv), bool(is_captured));
}
