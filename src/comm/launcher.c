#include "comm/launcher.h"

#include <stdio.h>
#include <string.h>

#include "comm/option_text.h"
#include "member/meeting_point.h"
#include "transport/digest.h"
#include "util/list.h"

/* Derived ports lie below those that Linux hands out by itself. */
#define FIRST_PORT 20000
#define PORT_COUNT 10000

static bool write_root(const char *host, int port, char *root, size_t capacity)
{
    bool is_bare_ipv6 = strchr(host, ':') && host[0] != '[';
    return snprintf(root, capacity, is_bare_ipv6 ? "[%s]:%d" : "%s:%d", host, port) < (int)capacity;
}

static bool read_variable(const char *variable, char *text, size_t capacity)
{
    const char *value = text_from_environment(variable);
    return value && text_trim(value, text, capacity);
}

static bool read_number(const char *variable, int *number)
{
    const char *value = text_from_environment(variable);
    return value && text_to_int(value, 0, INT32_MAX, number);
}

static int port_for_job(const char *job)
{
    secret_key hash = digest_key(job, strlen(job));
    return FIRST_PORT + (hash.bytes[0] << 16 | hash.bytes[1] << 8 | hash.bytes[2]) % PORT_COUNT;
}

/* MASTER_PORT is torchrun's own, and the ports beside it are what people give their other jobs. */
static bool find_torchrun_root(char *root, size_t capacity)
{
    char host[ROOT_HOST_MAX];
    int port = 0;
    return read_variable("MASTER_ADDR", host, sizeof host) && read_number("MASTER_PORT", &port) &&
           write_root(host, FIRST_PORT + (port % PORT_COUNT + PORT_COUNT / 2) % PORT_COUNT, root,
                      capacity);
}

/* Open MPI does not say where rank 0 is, unless that follows from every rank being here. */
static bool find_open_mpi_root(char *root, size_t capacity)
{
    char job[256];
    int size = 0;
    int local_size = 0;
    return read_number("OMPI_COMM_WORLD_SIZE", &size) &&
           read_number("OMPI_COMM_WORLD_LOCAL_SIZE", &local_size) && size == local_size &&
           (read_variable("PMIX_NAMESPACE", job, sizeof job) ||
            read_variable("OMPI_MCA_ess_base_jobid", job, sizeof job)) &&
           write_root("127.0.0.1", port_for_job(job), root, capacity);
}

/* "rack[2-3]node[07,09],login" gives "rack2node07". */
static bool first_of_node_list(const char *list, char *host, size_t capacity)
{
    size_t used = 0;
    for (list += strspn(list, TEXT_SPACES); *list && !strchr("," TEXT_SPACES, *list);) {
        bool is_range = *list == '[';
        const char *part = list + is_range;
        size_t length = is_range ? strcspn(part, ",-]") : 1;
        const char *last = is_range ? strchr(list, ']') : list;
        if (!last || used + length >= capacity)
            return false;
        memcpy(host + used, part, length);
        used += length;
        list = last + 1;
    }
    host[used] = '\0';
    return used > 0;
}

static bool find_slurm_root(char *root, size_t capacity)
{
    char host[ROOT_HOST_MAX];
    char job[32];
    int job_id = 0;
    int step_id = 0;
    const char *nodes = text_from_environment("SLURM_STEP_NODELIST");
    if (!nodes || !first_of_node_list(nodes, host, sizeof host) ||
        !read_number("SLURM_JOB_ID", &job_id))
        return false;
    (void)read_number("SLURM_STEP_ID", &step_id);
    snprintf(job, sizeof job, "%d.%d", job_id, step_id);
    return write_root(host, port_for_job(job), root, capacity);
}

const launcher *launcher_find(void)
{
    /* Not SLURM_NTASKS: a batch script has that too, and is one process. */
    static const launcher launchers[] = {
        {"torchrun", "RANK", "WORLD_SIZE", find_torchrun_root},
        {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", find_open_mpi_root},
        {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", find_slurm_root},
    };
    for (size_t i = 0; i < count_of(launchers); i++)
        if (text_from_environment(launchers[i].rank_variable) &&
            text_from_environment(launchers[i].size_variable))
            return &launchers[i];
    return NULL;
}
