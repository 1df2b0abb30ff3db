/* Stands in for the RDMA transport in a build without libibverbs' headers. */
#include "transport/verbs.h"

#include "util/refusal.h"

belay_status verbs_available(void)
{
    return refuse(BELAY_ERR_UNSUPPORTED, "this build of Belay has no RDMA support");
}

int verbs_list_ports(verbs_port *ports, int capacity)
{
    (void)ports;
    (void)capacity;
    return 0;
}
