/* The API calls that describe this build and this machine. */
#include <stdio.h>

#include "comm/call.h"
#include "gpu/gpu.h"
#include "transport/verbs.h"
#include "util/refusal.h"

const char *belay_version(void)
{
    return BELAY_VERSION;
}

belay_status belay_get_device_info(int index, belay_device_info *info)
{
    belay_status status = call_check_output("info", (size_t *)info, sizeof *info);
    return status == BELAY_OK ? gpu_describe(index, info) : status;
}

belay_status belay_get_nic_info(int index, belay_nic_info *info)
{
    nic_list found;
    belay_status status = call_check_output("info", (size_t *)info, sizeof *info);
    if (status == BELAY_OK)
        status = nics_find("", 1U << TRANSPORT_VERBS | 1U << TRANSPORT_TCP, &found);
    if (status != BELAY_OK)
        return status;
    if (index < 0 || (uint32_t)index >= found.count)
        return refuse(BELAY_ERR_INVALID, "index: there are %u NICs", found.count);

    const nic *nic = &found.nics[index];
    snprintf(info->name, sizeof info->name, "%s", nic->name);
    snprintf(info->transport, sizeof info->transport, "%s", transport_names[nic->transport]);
    snprintf(info->address, sizeof info->address, "%s", address_describe(&nic->address).text);
    return BELAY_OK;
}

belay_status belay_get_transport_info(int index, belay_transport_info *info)
{
    belay_status status = call_check_output("info", (size_t *)info, sizeof *info);
    if (status != BELAY_OK)
        return status;
    if (index < 0 || index >= TRANSPORT_COUNT)
        return refuse(BELAY_ERR_INVALID, "index: there are %d transports", TRANSPORT_COUNT);

    info->name = transport_names[index];
    info->usable = index != TRANSPORT_VERBS || verbs_available() == BELAY_OK;
    snprintf(info->note, sizeof info->note, "%s", info->usable ? "" : refusal_reason());
    return BELAY_OK;
}
