/* The calls that need shrink or windows from the library, which it only declares. */
#include "nccl/report.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define ABSENT                                                                                     \
    {                                                                                              \
        return report_refusal(ncclInvalidUsage, "%s is not served", __func__);                     \
    }

ncclResult_t ncclCommShrink(ncclComm_t comm, const int *excluded, int excluded_count,
                            ncclComm_t *made, const ncclConfig_t *config, int flags) ABSENT

    ncclResult_t ncclMemAlloc(void **memory, size_t bytes) ABSENT

    ncclResult_t ncclMemFree(void *memory) ABSENT

    ncclResult_t ncclCommRegister(ncclComm_t comm, void *memory, size_t bytes, void **handle) ABSENT

    ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) ABSENT

    ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *memory, size_t bytes,
                                        ncclWindow_t *window, int flags) ABSENT

    ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) ABSENT

    ncclResult_t ncclPutSignal(const void *send, size_t count, ncclDataType_t type, int peer,
                               ncclWindow_t window, size_t offset, int signal, int context,
                               unsigned flags, ncclComm_t comm, cudaStream_t stream) ABSENT

    ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                            cudaStream_t stream) ABSENT

    ncclResult_t ncclWaitSignal(int count, const ncclWaitSignalDesc_t *waits, ncclComm_t comm,
                                cudaStream_t stream) ABSENT
