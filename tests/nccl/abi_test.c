/* The library itself, as the loader and a program that was built for NCCL see it. No GPU is used.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "nccl/caller.h"

TEST(it_has_nccls_soname_and_every_name_that_nccl_exports)
{
    char names[] =
        "AllGather AllReduce AlltoAll Bcast Broadcast CommAbort CommCount CommCuDevice "
        "CommDeregister CommDestroy CommFinalize CommGetAsyncError CommInitAll CommInitRank "
        "CommInitRankConfig CommInitRankScalable CommRegister CommRevoke CommShrink CommSplit "
        "CommUserRank CommWindowDeregister CommWindowRegister DevCommCreate DevCommDestroy Gather "
        "GetErrorString GetLastError GetUniqueId GetVersion GinBarrierCreateRequirement GroupEnd "
        "GroupSimulateEnd GroupStart LLA2ACalcSlots LLA2ACreateRequirement "
        "LsaBarrierCreateRequirement MemAlloc MemFree Recv RedOpCreatePreMulSum RedOpDestroy "
        "Reduce "
        "ReduceScatter ResetDebugInit ResetDebugInitInternal Scatter Send TeamLsa TeamRail "
        "TeamRankToLsa TeamRankToWorld TeamWorld PutSignal Signal WaitSignal CommResume";
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD);
    expect(library);
    char *rest = NULL;
    for (char *name = strtok_r(names, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char profiled[64];
        snprintf(profiled, sizeof profiled, "pnccl%s", name);
        void *function = dlsym(library, profiled + 1);
        Dl_info place = {0};
        if (!function || function != dlsym(library, profiled) || !dladdr(function, &place))
            fail("it lacks %s or %s", profiled + 1, profiled);
        expect_contains(place.dli_fname, "/belay/nccl/");
    }
    expect(!dlsym(library, "comm_check"));
}

TEST(layouts_and_values_are_nccls)
{
    int version = 0;
    expect_success(ncclGetVersion(&version));
    expect_equal(version, 22809);
    expect_equal(sizeof(ncclUniqueId), 128);
    expect_equal(sizeof(ncclConfig_t), 80);
    expect_equal(offsetof(ncclConfig_t, magic), 8);
    expect_equal(offsetof(ncclConfig_t, blocking), 16);
    expect_equal(offsetof(ncclConfig_t, maxCTAs), 28);
    expect_equal(offsetof(ncclConfig_t, commName), 48);
    expect_equal(sizeof(ncclWaitSignalDesc_t), 16);
    expect_equal(offsetof(ncclWaitSignalDesc_t, peer), 4);
    expect_equal(offsetof(ncclWaitSignalDesc_t, sigIdx), 8);
    expect_equal(sizeof(ncclRedOp_t), 4);
    expect(ncclInvalidArgument == 4 && ncclRemoteError == 6 && ncclInProgress == 7);
    expect(ncclInt64 == 4 && ncclFloat32 == 7 && ncclBfloat16 == 9 && ncclFloat8e5m2 == 11);
    expect(ncclMax == 2 && ncclAvg == 4 && ncclScalarHostImmediate == 1);
    for (int result = ncclSuccess; result <= ncclInProgress; result++)
        expect(strcmp(ncclGetErrorString(result), ncclGetErrorString(result + 1)) != 0);
}

TEST(bad_arguments_are_refused_by_name)
{
    forget_variables();
    set_variable("NCCL_SOCKET_IFNAME", "=lo");
    ncclUniqueId id = {0};
    ncclComm_t comm = NULL;
    expect_error(ncclCommInitRank(&comm, 2, id, 0), ncclInvalidArgument, "unique id");
    expect_success(ncclGetUniqueId(&id));
    expect_error(ncclCommInitRank(NULL, 2, id, 0), ncclInvalidArgument, "NULL");
    expect_error(ncclCommInitRank(&comm, 0, id, 0), ncclInvalidArgument, "size");
    expect_error(ncclCommInitRank(&comm, 100000, id, 0), ncclInvalidArgument, "size");
    expect_error(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument, "rank");
    expect_error(ncclCommInitRankScalable(&comm, 2, 0, 0, &id, NULL), ncclInvalidArgument, "no id");

    ncclConfig_t config = config_with(2);
    expect_error(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInvalidArgument, "blocking");
    config.magic = 0;
    expect_error(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInvalidArgument,
                 "NCCL_CONFIG_INITIALIZER");
    expect(!comm);

    ncclResult_t state = ncclSuccess;
    uint64_t foreign[64] = {0};
    expect_error(ncclCommGetAsyncError(NULL, &state), ncclInvalidArgument, "comm is NULL");
    expect_error(ncclSend(NULL, 0, ncclInt8, 0, (ncclComm_t)foreign, NULL), ncclInvalidArgument,
                 "ncclSend: comm is not one of Belay's");
    expect_success(ncclCommAbort(NULL));
    expect_success(ncclCommFinalize(NULL));
    expect_success(ncclCommDestroy(NULL));
}

TEST(init_without_a_gpu_says_so)
{
    forget_variables();
    set_variable("CUDA_VISIBLE_DEVICES", "");
    set_variable("NCCL_SOCKET_IFNAME", "=lo");
    ncclComm_t comm = NULL;
    expect(ncclCommInitAll(&comm, 1, NULL) != ncclSuccess && !comm);
    expect_contains(ncclGetLastError(NULL), "CUDA");
}

TEST(what_is_not_served_says_why_on_stderr)
{
    forget_variables();
    set_variable("NCCL_DEBUG", "version");
    set_variable("NCCL_SOCKET_IFNAME", "=lo");
    ncclUniqueId id;
    stderr_capture();
    expect_success(ncclGetUniqueId(&id));
    expect_result(ncclDevCommCreate(), ncclInvalidUsage);
    set_variable("BELAY_LOG", "off");
    expect_error(ncclCommGrow(), ncclInvalidUsage, "belay_comm_grow");
    const char *text = stderr_so_far();
    stderr_release();
    expect_contains(text, "NCCL version 2.28.9, served by Belay");
    expect_contains(text, "ncclDevCommCreate: NCCL's device API is not served");
    expect(!strstr(text, "ncclCommGrow"));
}
