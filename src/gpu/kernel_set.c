#include "gpu/kernel_set.h"

#include "gpu/arguments.h"
#include "util/list.h"

/* The build compiles each .cu file of src/kernels into an image in this file. */
#define IMAGE(name)                                                                                \
    __asm__(".pushsection .rodata\n.balign 16\n" #name "_image: .incbin \"" BELAY_KERNEL_IMAGES    \
            "/" #name ".fatbin\"\n.popsection");                                                   \
    extern const char name##_image[] __attribute__((visibility("hidden")))

IMAGE(kernels);
IMAGE(flat);
IMAGE(short);
IMAGE(one_sided);

typedef struct named_kernel {
    const char *name;
    CUfunction *function;
} named_kernel;

/* A launch that had to enlarge the context's stack would wait for every running kernel. */
static CUresult make_room_for_stack(CUfunction kernel)
{
    int needed = 0;
    size_t limit = 0;
    CUresult result = cuda.cuFuncGetAttribute(&needed, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel);
    if (result == CUDA_SUCCESS)
        result = cuda.cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE);
    if (result == CUDA_SUCCESS && (size_t)needed > limit)
        result = cuda.cuCtxSetLimit(CU_LIMIT_STACK_SIZE, (size_t)needed);
    return result;
}

static CUresult load_image(const char *image, const named_kernel *entries, size_t count)
{
    CUmodule module;
    CUresult result = cuda.cuModuleLoadData(&module, image);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = cuda.cuModuleGetFunction(entries[i].function, module, entries[i].name);
        if (result == CUDA_SUCCESS)
            result = make_room_for_stack(*entries[i].function);
    }
    return result;
}

CUresult kernel_set_load(kernel_set *kernels, int compute_major)
{
    const named_kernel one_sided[] = {{"put_works", &kernels->puts},
                                      {"wait_works", &kernels->waits}};
    const named_kernel entries[] = {{"general", &kernels->general},
                                    {"channels", &kernels->channels},
                                    {"finish", &kernels->finish},
                                    {"tiles_copy", &kernels->copying.tiles},
                                    {"lanes_copy", &kernels->copying.lanes},
#define TUNED(name, dtype, redop)                                                                  \
    {"tiles_" #name, &kernels->reducing[dtype][redop].tiles},                                      \
        {"lanes_" #name, &kernels->reducing[dtype][redop].lanes},
                                    TUNED_REDUCTIONS(TUNED)
#undef TUNED
    };

    const named_kernel flat[] = {{"flat_copy", &kernels->copying.flat},
#define TUNED(name, dtype, redop) {"flat_" #name, &kernels->reducing[dtype][redop].flat},
                                 TUNED_REDUCTIONS(TUNED)
#undef TUNED
    };

    const named_kernel shortest[] = {{"short_transfers", &kernels->short_transfers},
                                     {"short_copy", &kernels->copying.shortest},
#define TUNED(name, dtype, redop) {"short_" #name, &kernels->reducing[dtype][redop].shortest},
                                     TUNED_REDUCTIONS(TUNED)
#undef TUNED
    };

    kernels->can_overlap = compute_major >= 9;
    CUresult result = load_image(kernels_image, entries, count_of(entries));
    if (result == CUDA_SUCCESS)
        result = load_image(flat_image, flat, count_of(flat));
    if (result == CUDA_SUCCESS)
        result = load_image(short_image, shortest, count_of(shortest));
    return result == CUDA_SUCCESS ? load_image(one_sided_image, one_sided, count_of(one_sided))
                                  : result;
}

static CUresult launch(CUfunction kernel, grid shape, const void *arguments, size_t bytes,
                       size_t shared_bytes, CUstream stream, bool overlaps)
{
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {shape.blocks,           1,      1,        shape.threads, 1, 1,
                             (unsigned)shared_bytes, stream, &overlap, overlaps};
    // NOLINTBEGIN(performance-no-int-to-ptr)
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &bytes, CU_LAUNCH_PARAM_END};
    // NOLINTEND(performance-no-int-to-ptr)
    return cuda.cuLaunchKernelEx(&config, kernel, NULL, extra);
}

static short_arguments short_arguments_of(const launch_header *header, grid shape)
{
    short_arguments made = {.context = header->context,
                            .envelopes = header->mailboxes.envelopes,
                            .count = header->channel_count,
                            .threads = (uint16_t)(shape.threads / header->channel_count)};
    const channel_work *channels = arguments_at(header, header->channels);
    for (size_t i = 0; i < made.count; i++) {
        const transfer_work *transfer = arguments_at(header, channels[i].transfers);
        made.transfers[i] = (short_transfer){transfer->buffer, (uint32_t)transfer->bytes,
                                             channels[i].peer, channels[i].is_send};
    }
    return made;
}

CUresult kernel_set_launch(const kernel_set *kernels, const launch_header *header, grid shape,
                           CUstream stream, bool overlaps)
{
    overlaps = overlaps && kernels->can_overlap;
    if (header->one_sided.count)
        return launch(header->one_sided.is_put ? kernels->puts : kernels->waits, shape, header,
                      header->bytes, 0, stream, overlaps);
    if (header->has_short_transfers_only) {
        short_arguments arguments = short_arguments_of(header, shape);
        return launch(kernels->short_transfers, shape, &arguments, sizeof arguments, 0, stream,
                      overlaps);
    }

    CUfunction kernel = header->collective_count ? NULL : kernels->channels;
    if (header->collective_count == 1 && !header->channel_count) {
        const collective_work *work = arguments_at(header, header->collectives);
        const op_signature *signature = &work->signature;
        const single_kernels *own = signature_has_redop(signature)
                                        ? &kernels->reducing[signature->dtype][signature->redop]
                                        : &kernels->copying;
        CUfunction single = work->is_flat            ? own->flat
                            : work->packets.is_short ? own->shortest
                                                     : own->tiles;
        if (single && (work->is_flat || work->packets.mode != PACKETS_NONE)) {
            single_arguments arguments = {header->context, *work};
            return launch(single, shape, &arguments, sizeof arguments, 0, stream, overlaps);
        }
        kernel = own->lanes;
    }
    if (!kernel || header->bytes > ARGUMENTS_FEW)
        kernel = kernels->general;
    return launch(kernel, shape, header, header->bytes, header->bytes, stream, overlaps);
}

CUresult kernel_set_finish(const kernel_set *kernels, const finish_arguments *arguments,
                           CUstream stream)
{
    return launch(kernels->finish, (grid){1, KERNEL_RANKS_MAX}, arguments, sizeof *arguments, 0,
                  stream, false);
}
