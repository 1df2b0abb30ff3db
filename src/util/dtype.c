#include "util/dtype.h"

static const struct {
    const char *name;
    size_t bytes;
    bool is_float;
} dtypes[DTYPE_COUNT] = {
#define ROW(constant, name, bytes, accumulator, is_float) [constant] = {#name, bytes, is_float},
    DTYPE_TABLE(ROW)
#undef ROW
};

static const char *const redops[REDOP_COUNT] = {
#define ROW(constant, name) [constant] = #name,
    REDOP_TABLE(ROW)
#undef ROW
};

static bool is_known(belay_dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT;
}

size_t dtype_bytes(belay_dtype dtype)
{
    return is_known(dtype) ? dtypes[dtype].bytes : 0;
}

bool dtype_is_float(belay_dtype dtype)
{
    return is_known(dtype) && dtypes[dtype].is_float;
}

const char *dtype_name(belay_dtype dtype)
{
    return is_known(dtype) ? dtypes[dtype].name : "?";
}

const char *redop_name(belay_redop redop)
{
    return (unsigned)redop < REDOP_COUNT ? redops[redop] : "?";
}
