#include "transport/verbs_devices.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transport/verbs_path.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/refusal.h"

struct verbs_devices {
    rdma_port ports[NICS_MAX]; /* indexed as the rank's card */
    int events;                /* an epoll set of the ports' event descriptors */
    size_t promised_bytes;
    pthread_mutex_t lock;
    pthread_cond_t released;
    int holds;
};

/* The limit on locked memory is one for all of a process's communicators. */
static atomic_size_t promised_by_process;

/* ---- Memory ---- */

struct ibv_mr *port_register_pages(rdma_port *port, const void *pages, size_t bytes, int access)
{
    /* Before Linux 5.12, a write after a fork would move the page from under the NIC. */
    if (madvise((void *)pages, bytes, MADV_DONTFORK) != 0)
        return NULL;
    return ibv.reg_mr(port->domain, (void *)pages, bytes, access);
}

static void unregister(link_registration *registration)
{
    int error = errno;
    if (registration->source)
        ibv.dereg_mr(registration->source);
    if (registration->landing)
        ibv.dereg_mr(registration->landing);
    free(registration);
    errno = error;
}

static link_registration *find_or_register(rdma_port *port, const wire_memory *memory)
{
    list_each (node, &port->registrations) {
        link_registration *known = container_of(node, link_registration, node);
        if (known->source->addr == memory->source)
            return known;
    }

    link_registration *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    /* Pinning an untouched page for reading alone could pin the shared page of zeros. */
    fresh->source =
        port_register_pages(port, memory->source, memory->bytes, IBV_ACCESS_LOCAL_WRITE);
    if (fresh->source)
        fresh->landing = port_register_pages(port, memory->landing, memory->bytes,
                                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!fresh->landing) {
        unregister(fresh);
        return NULL;
    }
    list_append(&port->registrations, &fresh->node);
    return fresh;
}

const link_registration *port_register(rdma_port *port, const wire_memory *memory)
{
    pthread_mutex_lock(&port->lock);
    const link_registration *registration = find_or_register(port, memory);
    pthread_mutex_unlock(&port->lock);
    return registration;
}

static bool may_exceed_the_lock_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & (1U << CAP_IPC_LOCK));
}

/* Links register on first use, but by then the ranks have agreed on their rails. */
static belay_status promise_locked_memory(verbs_devices *devices, size_t bytes)
{
    devices->promised_bytes = bytes;
    size_t need = atomic_fetch_add(&promised_by_process, bytes) + bytes;
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return refuse_errno("read the limit on locked memory");
    if (need <= limit.rlim_cur || may_exceed_the_lock_limit())
        return BELAY_OK;
    return refuse(BELAY_ERR_SYSTEM,
                  "locked memory is limited to %llu KiB and RDMA needs %zu KiB; raise ulimit -l",
                  (unsigned long long)limit.rlim_cur / 1024, (need + 1023) / 1024);
}

/* ---- Ports ---- */

static struct ibv_context *open_by_name(const char *name)
{
    struct ibv_device **list = ibv.get_device_list(NULL);
    if (!list)
        return NULL;

    struct ibv_device **device = list;
    while (*device && strcmp(ibv.get_device_name(*device), name) != 0)
        device++;
    struct ibv_context *context = *device ? ibv.open_device(*device) : NULL;
    int error = *device ? errno : ENODEV;
    ibv.free_device_list(list);
    errno = error;
    return context;
}

static void close_port(rdma_port *port)
{
    if (!port->context)
        return;
    for (list_node *node; (node = list_take(&port->registrations));)
        unregister(container_of(node, link_registration, node));
    if (port->domain)
        ibv.dealloc_pd(port->domain);
    fd_disown(port->context->cmd_fd);
    fd_disown(port->context->async_fd);
    ibv.close_device(port->context);
    pthread_mutex_destroy(&port->lock);
    *port = (rdma_port){0};
}

static belay_status refuse_port(const rdma_port *port, const char *action, int error)
{
    return refuse(BELAY_ERR_SYSTEM, "cannot %s %s: %s", action, port->nic.name, strerror(error));
}

/* The caller closes the port on failure. */
static belay_status open_port(verbs_devices *devices, uint32_t index, const nic *card,
                              const device_needs *needs)
{
    rdma_port *port = &devices->ports[index];
    port->nic = *card;
    port->context = open_by_name(card->name);
    if (!port->context)
        return refuse_port(port, "open", errno);
    /* Or a forked child would keep a dead rank's queue pairs answering. */
    fd_adopt(port->context->cmd_fd);
    fd_adopt(port->context->async_fd);
    pthread_mutex_init(&port->lock, NULL);
    list_init(&port->registrations);

    struct ibv_device_attr limits;
    struct ibv_port_attr attributes;
    int error = ibv.query_device(port->context, &limits);
    if (error || (error = verbs_query_port(port->context, card->port, &attributes)) != 0)
        return refuse_port(port, "query", error);
    belay_status status = device_check_limits(card->name, &limits, &attributes, needs);
    if (status != BELAY_OK)
        return status;
    port->is_up = attributes.state == IBV_PORT_ACTIVE;

    port->domain = ibv.alloc_pd(port->context);
    if (!port->domain)
        return refuse_port(port, "make a protection domain on", errno);

    struct epoll_event event = {.events = EPOLLIN, .data.u32 = index};
    if (fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) != 0 ||
        epoll_ctl(devices->events, EPOLL_CTL_ADD, port->context->async_fd, &event) != 0)
        return refuse_port(port, "watch", errno);
    return BELAY_OK;
}

/* Takes the ports that fail out of the list. Gives the last failure if none is left. */
static belay_status open_ports(verbs_devices *devices, nic_list *nics, const device_needs *needs)
{
    belay_status failure = BELAY_OK;
    size_t opened = 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < nics->count; i++) {
        if (nics->nics[i].transport == TRANSPORT_VERBS) {
            belay_status status = open_port(devices, kept, &nics->nics[i], needs);
            if (status != BELAY_OK) {
                close_port(&devices->ports[kept]);
                log_line(LOG_WARN, "an RDMA port is left out: %s", refusal_reason());
                failure = status;
                continue;
            }
            opened++;
        }
        nics->nics[kept++] = nics->nics[i];
    }
    nics->count = kept;
    return opened ? promise_locked_memory(devices, opened * device_locked_bytes(needs)) : failure;
}

static nic_list without_rdma(const nic_list *nics)
{
    nic_list rest = {0};
    for (uint32_t i = 0; i < nics->count; i++)
        if (nics->nics[i].transport != TRANSPORT_VERBS)
            rest.nics[rest.count++] = nics->nics[i];
    return rest;
}

static belay_status open_devices(nic_list *nics, const device_needs *needs, verbs_devices **opened)
{
    belay_status status = verbs_load();
    if (status != BELAY_OK)
        return status;
    verbs_devices *devices = calloc(1, sizeof *devices);
    if (!devices)
        return refuse_errno("allocate the RDMA devices");
    pthread_mutex_init(&devices->lock, NULL);
    pthread_cond_init(&devices->released, NULL);

    devices->events = fd_adopt(epoll_create1(EPOLL_CLOEXEC));
    status = devices->events < 0 ? refuse_errno("watch the RDMA devices")
                                 : open_ports(devices, nics, needs);
    if (status == BELAY_OK)
        *opened = devices;
    else
        verbs_close(devices);
    return status;
}

belay_status verbs_open(nic_list *nics, int links, size_t link_bytes, size_t payload_max,
                        verbs_devices **opened)
{
    *opened = NULL;
    nic_list rest = without_rdma(nics);
    if (rest.count == nics->count)
        return BELAY_OK;

    device_needs needs = {.links = links, .area_bytes = link_bytes / 2, .payload_max = payload_max};
    belay_status status = open_devices(nics, &needs, opened);
    if (status != BELAY_OK)
        *nics = rest;
    return status;
}

void verbs_close(verbs_devices *devices)
{
    if (!devices)
        return;
    pthread_mutex_lock(&devices->lock);
    while (devices->holds > 0)
        pthread_cond_wait(&devices->released, &devices->lock);
    pthread_mutex_unlock(&devices->lock);

    for (int i = 0; i < NICS_MAX; i++)
        close_port(&devices->ports[i]);
    fd_close(&devices->events);
    atomic_fetch_sub(&promised_by_process, devices->promised_bytes);
    pthread_cond_destroy(&devices->released);
    pthread_mutex_destroy(&devices->lock);
    free(devices);
}

rdma_port *devices_port(verbs_devices *devices, int index)
{
    bool is_open = devices && index >= 0 && index < NICS_MAX && devices->ports[index].context;
    return is_open ? &devices->ports[index] : NULL;
}

void devices_hold(verbs_devices *devices)
{
    pthread_mutex_lock(&devices->lock);
    devices->holds++;
    pthread_mutex_unlock(&devices->lock);
}

void devices_release(verbs_devices *devices)
{
    pthread_mutex_lock(&devices->lock);
    if (--devices->holds == 0)
        pthread_cond_broadcast(&devices->released);
    pthread_mutex_unlock(&devices->lock);
}

/* ---- Events ---- */

int verbs_event_fd(const verbs_devices *devices)
{
    return devices ? devices->events : -1;
}

/* Takes one event, and says whether the port is up after it. A queue pair's errors are not needed
 * here, since they also flush its receives. */
static bool is_up_after_event(verbs_devices *devices, const rdma_port *port)
{
    struct ibv_async_event event;
    if (ibv.get_async_event(port->context, &event) != 0) {
        if (errno == EAGAIN || errno == EINTR)
            return port->is_up;
        /* The device was removed, and its descriptor would stay readable for ever. */
        epoll_ctl(devices->events, EPOLL_CTL_DEL, port->context->async_fd, NULL);
        return false;
    }

    bool is_up = port->is_up;
    if (event.event_type == IBV_EVENT_DEVICE_FATAL)
        is_up = false;
    else if (event.event_type == IBV_EVENT_PORT_ACTIVE || event.event_type == IBV_EVENT_PORT_ERR)
        if (event.element.port_num == port->nic.port)
            is_up = event.event_type == IBV_EVENT_PORT_ACTIVE;
    ibv.ack_async_event(&event);
    return is_up;
}

bool verbs_next_event(verbs_devices *devices, int *index, bool *is_up)
{
    struct epoll_event ready;
    while (devices && epoll_wait(devices->events, &ready, 1, 0) == 1) {
        rdma_port *port = &devices->ports[ready.data.u32];
        if (is_up_after_event(devices, port) == port->is_up)
            continue;
        port->is_up = !port->is_up;
        *index = (int)ready.data.u32;
        *is_up = port->is_up;
        return true;
    }
    return false;
}
