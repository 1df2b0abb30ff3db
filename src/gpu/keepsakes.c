#include "gpu/keepsakes.h"

#include <sys/param.h>

#include "gpu/region.h"

#define CACHE_LINE 128
#define WORD_PAGE_BYTES ((size_t)64 << 10)

belay_status keepsakes_take(device *device, const void *contents, size_t bytes,
                            CUdeviceptr *address)
{
    size_t taken = roundup(bytes, CACHE_LINE);
    keepsake_stock *stock = &device->keepsakes;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&stock->lock);
    if (stock->bytes_left < taken) {
        region fresh;
        result = region_map(&fresh, device, REGION_GRANULE, -1);
        stock->memory = fresh.address;
        stock->bytes_left = fresh.bytes;
    }
    if (result == CUDA_SUCCESS) {
        stock->bytes_left -= taken;
        *address = stock->memory + stock->bytes_left;
    }
    pthread_mutex_unlock(&stock->lock);

    if (result == CUDA_SUCCESS)
        result = cuda.cuMemcpyHtoDAsync(*address, contents, bytes, device->stream);
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamSynchronize(device->stream);
    return driver_check(result, "allocate a window's guard on the GPU");
}

belay_status keepsakes_take_word(device *device, int **word, CUdeviceptr *address)
{
    keepsake_stock *stock = &device->keepsakes;
    belay_status status = BELAY_OK;
    pthread_mutex_lock(&stock->lock);
    if (!stock->words_left) {
        stock->words = (pinned){.bytes = WORD_PAGE_BYTES};
        status = device_pin(&stock->words, -1);
        stock->words_left = status == BELAY_OK ? WORD_PAGE_BYTES / sizeof(int) : 0;
    }
    if (status == BELAY_OK) {
        size_t index = --stock->words_left;
        *word = (int *)(void *)stock->words.host + index;
        *address = stock->words.address + index * sizeof(int);
    }
    pthread_mutex_unlock(&stock->lock);
    return status;
}
