/* Making a communicator from a unique id. */
#include <stdlib.h>
#include <string.h>

#include "nccl/destroy.h"
#include "nccl/device.h"
#include "nccl/making.h"
#include "nccl/options.h"
#include "nccl/report.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(belay_unique_id), "one is passed for the other");

typedef struct seat {
    const ncclUniqueId *id;
    int size;
    int rank;
    int device;
} seat;

static ncclResult_t make_id(const char *function, ncclUniqueId *id)
{
    report_version();
    belay_config *options = NULL;
    belay_unique_id made;
    ncclResult_t result = making_options(function, &options);
    if (result == ncclSuccess)
        result = options_from_variables(options);
    if (result == ncclSuccess)
        result = report_status(function, belay_unique_id_new_with(options, &made));
    if (result == ncclSuccess)
        memcpy(id, &made, sizeof made);
    belay_config_free(options);
    return result;
}

static ncclResult_t take_seat(const char *function, const seat *own, belay_config *options)
{
    belay_unique_id id;
    memcpy(&id, own->id, sizeof id);
    ncclResult_t result = options_set_number(options, "size", own->size);
    if (result == ncclSuccess)
        result = options_set_number(options, "rank", own->rank);
    if (result == ncclSuccess)
        result = device_choose(options, own->device);
    if (result == ncclSuccess)
        result = report_status(function, belay_config_set_unique_id(options, &id));
    return result;
}

static ncclResult_t start_create(const char *function, const belay_config *options, comm_plan plan,
                                 ncclComm_t *made)
{
    char limit[16];
    belay_status status = belay_config_get(options, "max_in_flight", limit, sizeof limit);
    if (status != BELAY_OK)
        return report_status(function, status);
    plan.max_in_flight = (int)strtol(limit, NULL, 10);
    ncclComm_t comm = comm_new(&plan);
    if (!comm)
        return ncclSystemError;

    status = belay_comm_create(options, &comm->inner, NULL, &comm->made);
    if (status == BELAY_IN_PROGRESS)
        return making_hand_over(
            &(errand){function, making_finish, comm, .child = comm, .output = made});
    free(comm);
    return report_status(function, status);
}

static ncclResult_t create(const char *function, const seat *own, const ncclConfig_t *config,
                           ncclComm_t *made)
{
    report_version();
    comm_plan plan = {.device = own->device, .size = own->size, .is_blocking = true};
    belay_config *options = NULL;
    ncclResult_t result = making_clear_output(function, made);
    if (result == ncclSuccess)
        result = making_options(function, &options);
    if (result == ncclSuccess)
        result = options_from_config(config, options, &plan.is_blocking);
    if (result == ncclSuccess)
        result = options_from_variables(options);
    if (result == ncclSuccess)
        result = take_seat(function, own, options);
    if (result == ncclSuccess)
        result = start_create(function, options, plan, made);
    belay_config_free(options);
    return group_note(result);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    if (!id)
        return report_refusal(ncclInvalidArgument, "%s: id is NULL", __func__);
    return make_id(__func__, id);
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank)
{
    return create(__func__, &(seat){&id, size, rank, device_current()}, NULL, made);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    const ncclConfig_t *config)
{
    return create(__func__, &(seat){&id, size, rank, device_current()}, config, made);
}

/* One root is enough for as many ranks as Belay takes. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *made, int size, int rank, int id_count,
                                      const ncclUniqueId *ids, const ncclConfig_t *config)
{
    if (!ids || id_count < 1)
        return group_note(report_refusal(ncclInvalidArgument, "%s: there is no id", __func__));
    return create(__func__, &(seat){ids, size, rank, device_current()}, config, made);
}

static void destroy_all(ncclComm_t *made, int *count)
{
    for (; *count > 0; --*count) {
        destroy_unwanted(made[*count - 1]);
        made[*count - 1] = NULL;
    }
}

ncclResult_t ncclCommInitAll(ncclComm_t *made, int size, const int *devices)
{
    if (size < 1)
        return group_note(report_refusal(ncclInvalidArgument, "%s: %d devices", __func__, size));
    ncclUniqueId id;
    ncclResult_t result = making_clear_output(__func__, made);
    if (result == ncclSuccess)
        result = make_id(__func__, &id);
    if (result != ncclSuccess)
        return group_note(result);

    int started = 0;
    group_begin();
    while (started < size && result == ncclSuccess) {
        seat next = {&id, size, started, devices ? devices[started] : started};
        result = create(__func__, &next, NULL, &made[started]);
        started += result == ncclSuccess;
    }
    /* Before the end, which would wait for the rank that was refused. */
    if (result != ncclSuccess)
        destroy_all(made, &started);
    result = group_end();
    if (result != ncclSuccess && result != ncclInProgress)
        destroy_all(made, &started);
    return result;
}
