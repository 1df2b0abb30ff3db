/* Stands in for the RDMA transport in a build without libibverbs' headers. No port is ever listed,
 * so no wire is ever opened. */
#include "transport/verbs.h"

#include "transport/transport.h"
#include "util/refusal.h"

const transport verbs_transport = {0};

belay_status verbs_available(void)
{
    return refuse(BELAY_ERR_UNSUPPORTED, "this build of Belay has no RDMA support");
}

int verbs_list_ports(verbs_port *ports, int capacity)
{
    (void)ports, (void)capacity;
    return 0;
}

belay_status verbs_open(nic_list *nics, int links, size_t link_bytes, size_t payload_max,
                        verbs_devices **opened)
{
    (void)nics, (void)links, (void)link_bytes, (void)payload_max;
    *opened = NULL;
    return BELAY_OK;
}

void verbs_close(verbs_devices *devices)
{
    (void)devices;
}

int verbs_event_fd(const verbs_devices *devices)
{
    (void)devices;
    return -1;
}

bool verbs_next_event(verbs_devices *devices, int *index, bool *is_up)
{
    (void)devices, (void)index, (void)is_up;
    return false;
}
