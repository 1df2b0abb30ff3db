/* libibverbs, loaded on first use so that Belay also runs where it is missing. The calls of the
 * data path are inline in its header and go through the device's own table. Any thread. */
#pragma once

#include <belay.h>
#include <infiniband/verbs.h>

/* X(member, symbol). The header hides some symbols behind macros, so members drop the prefix. */
#define VERBS_FUNCTIONS(X)                                                                         \
    X(get_device_list, ibv_get_device_list)                                                        \
    X(free_device_list, ibv_free_device_list)                                                      \
    X(get_device_name, ibv_get_device_name)                                                        \
    X(open_device, ibv_open_device)                                                                \
    X(close_device, ibv_close_device)                                                              \
    X(query_device, ibv_query_device)                                                              \
    X(query_port, ibv_query_port)                                                                  \
    X(query_gid, _ibv_query_gid_ex)                                                                \
    X(get_async_event, ibv_get_async_event)                                                        \
    X(ack_async_event, ibv_ack_async_event)                                                        \
    X(alloc_pd, ibv_alloc_pd)                                                                      \
    X(dealloc_pd, ibv_dealloc_pd)                                                                  \
    X(reg_mr, ibv_reg_mr)                                                                          \
    X(dereg_mr, ibv_dereg_mr)                                                                      \
    X(create_comp_channel, ibv_create_comp_channel)                                                \
    X(destroy_comp_channel, ibv_destroy_comp_channel)                                              \
    X(create_cq, ibv_create_cq)                                                                    \
    X(destroy_cq, ibv_destroy_cq)                                                                  \
    X(get_cq_event, ibv_get_cq_event)                                                              \
    X(ack_cq_events, ibv_ack_cq_events)                                                            \
    X(create_qp, ibv_create_qp)                                                                    \
    X(modify_qp, ibv_modify_qp)                                                                    \
    X(destroy_qp, ibv_destroy_qp)                                                                  \
    X(wc_status_str, ibv_wc_status_str)

typedef struct verbs_library {
#define X(member, symbol) __typeof__(symbol) *member; /* NOLINT(bugprone-macro-parentheses) */
    VERBS_FUNCTIONS(X)
#undef X
} verbs_library;

/* Valid once verbs_load has given BELAY_OK. */
extern verbs_library ibv;

belay_status verbs_load(void);

/* Returns 0 or an errno. */
int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes);
