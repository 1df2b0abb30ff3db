/* The calls that Belay has no counterpart for. They are exported so that a program that imports
 * them loads, and so that none falls through to an NCCL that is mapped beside the drop-in. */
#include "nccl/comm.h"
#include "nccl/group.h"
#include "nccl/report.h"

#define NO_DEVICE_API "NCCL's device API is not served; Belay's own is <belay_device.cuh>"
#define NO_GROW "growing is not served; Belay's own call is belay_comm_grow"
#define NO_SUSPEND "Belay keeps a communicator's memory until it is destroyed"

#define UNSERVED(name, reason)                                                                     \
    ncclResult_t name(void)                                                                        \
    {                                                                                              \
        return group_note(report_refusal(ncclInvalidUsage, "%s: %s", __func__, reason));           \
    }

UNSERVED(ncclDevCommCreate, NO_DEVICE_API)
UNSERVED(ncclDevCommDestroy, NO_DEVICE_API)
UNSERVED(ncclGinBarrierCreateRequirement, NO_DEVICE_API)
UNSERVED(ncclLsaBarrierCreateRequirement, NO_DEVICE_API)
UNSERVED(ncclLLA2ACreateRequirement, NO_DEVICE_API)
UNSERVED(ncclCommQueryProperties, NO_DEVICE_API)
UNSERVED(ncclCommGetUniqueId, NO_GROW)
UNSERVED(ncclCommGrow, NO_GROW)
UNSERVED(ncclCommSuspend, NO_SUSPEND)
UNSERVED(ncclCommResume, NO_SUSPEND)
UNSERVED(ncclCommMemStats, NO_SUSPEND)

int ncclLLA2ACalcSlots(void)
{
    report_refusal(ncclInvalidUsage, "%s: %s", __func__, NO_DEVICE_API);
    return 0;
}

/* ---- Teams cannot be refused. Without the device API, a rank loads and stores only at itself.
 * ---- */

static ncclTeam_t everyone(const char *function, ncclComm_t comm)
{
    if (comm_check_ready(function, comm) != ncclSuccess)
        return (ncclTeam_t){0};
    return (ncclTeam_t){belay_comm_size(comm->inner), belay_comm_rank(comm->inner), 1};
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
    return everyone(__func__, comm);
}

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
    return everyone(__func__, comm);
}

ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
    (void)comm;
    return (ncclTeam_t){.nRanks = 1, .stride = 1};
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
    return everyone(__func__, comm).rank + (rank - team.rank) * team.stride;
}

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
    (void)comm;
    return (rank - team.rank) * team.stride;
}
