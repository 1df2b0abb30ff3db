#include "transport/verbs_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "util/refusal.h"

verbs_library ibv;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char problem[200];

static void load(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    if (!library) {
        snprintf(problem, sizeof problem, "%s", dlerror());
        return;
    }

#define X(member, symbol)                                                                          \
    ibv.member = (__typeof__(ibv.member))dlsym(library, #symbol);                                  \
    if (!ibv.member)                                                                               \
        snprintf(problem, sizeof problem, "libibverbs lacks %s: rdma-core 32 is needed", #symbol);
    VERBS_FUNCTIONS(X)
#undef X
}

belay_status verbs_load(void)
{
    pthread_once(&once, load);
    return problem[0] ? refuse(BELAY_ERR_UNSUPPORTED, "%s", problem) : BELAY_OK;
}

int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes)
{
    /* The exported symbol fills in an older, shorter form of the struct. */
    memset(attributes, 0, sizeof *attributes);
    return ibv.query_port(context, port, (struct _compat_ibv_port_attr *)attributes);
}
