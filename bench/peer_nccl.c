/* NCCL as the peer: with as many blocks as Belay, with its own choice, and on registered buffers.
 */
#include "bare_contender.h"
#include "nccl_loader.h"
#include "peer.h"

#include <stdio.h>

#define NCCL_BLOCKS_MAX 64

/* Ranks that share a GPU wait for each other for ever unless all their blocks run at once. */
static bool own_choice_fits(const peer_request *request)
{
    belay_comm *comm = request->comm;
    belay_device_info gpu = {.size = sizeof gpu};
    if (!request->shares_gpu || belay_get_device_info(0, &gpu) != BELAY_OK ||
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

static bool open_registered(const peer_request *request, const char *name, contender *contenders,
                            int *count)
{
    contender *opened = &contenders[*count];
    if (!open_one(request->comm, request->blocks, contenders, count))
        return false;
    opened->name = name;
    return nccl_register(opened, request->registered_bytes);
}

bool peer_open(const peer_request *request, contender *contenders, int *count)
{
    const char *path = request->library ? request->library : "libnccl.so.2";
    if (!nccl_load(path, belay_comm_rank(request->comm)) ||
        (request->blocks && !open_one(request->comm, request->blocks, contenders, count)))
        return false;
    if (request->own_choice && own_choice_fits(request) &&
        !open_one(request->comm, 0, contenders, count))
        return false;
    if (request->has_bare && !bare_open(request->comm, contenders, count))
        return false;
    if (!request->registered_bytes)
        return true;
    return open_registered(request, "nccl-windows", contenders, count) &&
           (!request->drop_in || (nccl_load(request->drop_in, -1) &&
                                  open_registered(request, "drop-in", contenders, count)));
}
