#include "window/window.h"

#include <belay/device_layout.h>
#include <sys/sysinfo.h>

#include "util/refusal.h"

size_t window_counter_index(int signals, int sender, int signal)
{
    return (size_t)sender * (size_t)BELAY_ROW_LENGTH(signals) + (size_t)signal;
}

size_t window_counter_count(int signals, int size)
{
    return window_counter_index(signals, size, 0);
}

bool window_holds(uint64_t window_bytes, uint64_t offset, uint64_t bytes)
{
    return offset <= window_bytes && bytes <= window_bytes - offset;
}

belay_status window_check_host_memory(uint64_t bytes)
{
    struct sysinfo machine;
    if (sysinfo(&machine) == 0 && bytes / machine.mem_unit > machine.totalram)
        return refuse(BELAY_ERR_NO_MEMORY, "that is more than all the memory of this host");
    return BELAY_OK;
}

static size_t index_for(const posted_op *wait)
{
    return window_counter_index(wait->target.window->view.signals, wait->signature.root,
                                signature_signal(&wait->signature));
}

void window_accept_wait(posted_op *wait)
{
    if (!wait->target.is_next)
        return;
    uint64_t *promised = &wait->target.window->live->promised[index_for(wait)];
    if (__builtin_add_overflow(*promised, wait->signature.count, promised))
        *promised = UINT64_MAX;
    wait->signature.count = *promised;
}

uint64_t window_count_for(const posted_op *wait)
{
    return __atomic_load_n(&wait->target.window->live->counters[index_for(wait)], __ATOMIC_ACQUIRE);
}
