#include "util/dtype.h"

static const struct {
    const char *name;
    size_t bytes;
    size_t accumulator_bytes;
    size_t average_bytes;
    bool is_float;
} dtypes[DTYPE_COUNT] = {
#define ROW(constant, name, bytes, accumulator, average, is_float)                                 \
    [constant] = {#name, bytes, sizeof(accumulator), sizeof(average), is_float},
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

unsigned dtype_widening(belay_dtype dtype, belay_redop redop)
{
    if (!is_known(dtype))
        return 0;
    size_t wide =
        redop == BELAY_AVG ? dtypes[dtype].average_bytes : dtypes[dtype].accumulator_bytes;
    return (unsigned)(wide / dtypes[dtype].bytes);
}

const char *dtype_name(belay_dtype dtype)
{
    return is_known(dtype) ? dtypes[dtype].name : "?";
}

const char *redop_name(belay_redop redop)
{
    return (unsigned)redop < REDOP_COUNT ? redops[redop] : "?";
}
