/* What this build and this machine offer. Include <belay.h>. */
#ifndef BELAY_INFO_H
#define BELAY_INFO_H

#include "token.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". */
const char *belay_version(void);

/* Each function below describes item `index` of a list. The caller sets info->size to
 * sizeof(*info). Past the end of the list they give BELAY_ERR_INVALID. */

typedef struct belay_option_info {
    size_t size;
    const char *name;          /* "peer_timeout" */
    const char *variable;      /* "BELAY_PEER_TIMEOUT" */
    const char *default_value; /* for a person */
    const char *help;
} belay_option_info;

/* The options of belay_config_set. */
belay_status belay_get_option_info(int index, belay_option_info *info);

typedef struct belay_device_info {
    size_t size;
    char name[128];
    int compute_capability; /* 90 for sm_90 */
    int multiprocessors;
    uint64_t memory_bytes;
} belay_device_info;

/* The GPUs, by CUDA ordinal. BELAY_ERR_UNSUPPORTED without CUDA; belay_last_error says why. It
 * initialises the CUDA driver, which a child forked afterwards cannot use. */
belay_status belay_get_device_info(int index, belay_device_info *info);

typedef struct belay_nic_info {
    size_t size;
    char name[64];
    char transport[8]; /* "tcp" or "verbs" */
    char address[64];
} belay_nic_info;

/* The interfaces and RDMA devices that can serve as rails. */
belay_status belay_get_nic_info(int index, belay_nic_info *info);

typedef struct belay_transport_info {
    size_t size;
    const char *name; /* as in the option `transports` */
    int usable;
    char note[128]; /* if it is not usable, why */
} belay_transport_info;

/* The transports, in order of preference. */
belay_status belay_get_transport_info(int index, belay_transport_info *info);

#ifdef __cplusplus
}
#endif

#endif
