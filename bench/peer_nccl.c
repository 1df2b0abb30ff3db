/* NCCL as the peer: with as many blocks as Belay, and with its own choice. */
#include "nccl_loader.h"
#include "peer.h"

#include <stdio.h>

#define NCCL_BLOCKS_MAX 64

/* Ranks that share a GPU wait for each other for ever unless all their blocks run at once. */
static bool own_choice_fits(belay_comm *comm)
{
    belay_device_info gpu = {.size = sizeof gpu};
    if (belay_get_device_info(0, &gpu) != BELAY_OK ||
        belay_comm_size(comm) * NCCL_BLOCKS_MAX <= gpu.multiprocessors)
        return true;
    if (belay_comm_rank(comm) == 0)
        puts("version not with its own choice of blocks, which may not fit the GPU");
    return false;
}

static bool open_one(belay_comm *comm, int blocks, contender *contenders, int *count)
{
    int rank = belay_comm_rank(comm);
    unsigned char id[NCCL_ID_BYTES] = {0};
    if (rank == 0 && !nccl_make_id(id))
        return false;
    /* The sum is rank 0's id. It also shows that all are here: NCCL would wait for ever. */
    belay_token token;
    belay_status status =
        belay_allreduce(comm, id, id, sizeof id, BELAY_U8, BELAY_SUM, NULL, &token);
    if (!ends_well(comm, status, &token) ||
        !nccl_open(id, rank, belay_comm_size(comm), blocks, &contenders[*count]))
        return false;
    ++*count;
    return true;
}

bool peer_open(const peer_request *request, contender *contenders, int *count)
{
    const char *path = request->library ? request->library : "libnccl.so.2";
    if (!nccl_load(path, belay_comm_rank(request->comm)))
        return false;
    return (!request->blocks || open_one(request->comm, request->blocks, contenders, count)) &&
           (!request->own_choice || !own_choice_fits(request->comm) ||
            open_one(request->comm, 0, contenders, count));
}
