/* What kernels.py launches through ctypes: our pair kernel, and the textbook ways to add matrices.
 * Each function returns NULL, or the text of an error. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <sys/param.h>

#include "kernels/cuda.h"
extern "C" {
#include "protocol/names.h"
}

#define EXPORT extern "C" __attribute__((visibility("default")))

/* As Matrices in kernels.py. */
struct matrices {
    const char *type;
    const char *a, *b; /* b lies after a */
    void *out;
    unsigned rows, columns;
    cudaStream_t stream;
};

namespace
{

constexpr unsigned BLOCK = 256;

enum textbook { GRID_2D_BLOCK_2D, GRID_2D_BLOCK_1D, GRID_1D_BLOCK_1D };

template <typename T> __device__ T add(T a, T b)
{
    return a + b;
}

/* Older GPUs cannot add bf16. */
__device__ __nv_bfloat16 add(__nv_bfloat16 a, __nv_bfloat16 b)
{
    return __float2bfloat16(__bfloat162float(a) + __bfloat162float(b));
}

template <typename T>
__global__ void add_element(const T *a, const T *b, T *out, unsigned rows, unsigned columns)
{
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < columns && y < rows)
        out[y * columns + x] = add(a[y * columns + x], b[y * columns + x]);
}

template <typename T>
__global__ void add_column(const T *a, const T *b, T *out, unsigned rows, unsigned columns)
{
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned y = 0; x < columns && y < rows; y++)
        out[y * columns + x] = add(a[y * columns + x], b[y * columns + x]);
}

template <typename T> cudaError_t launch_textbook(const matrices &m, textbook way)
{
    dim3 block = way == GRID_2D_BLOCK_2D ? dim3(32, BLOCK / 32) : dim3(BLOCK);
    dim3 grid(howmany(m.columns, block.x), way == GRID_1D_BLOCK_1D ? 1 : howmany(m.rows, block.y));
    auto kernel = way == GRID_1D_BLOCK_1D ? add_column<T> : add_element<T>;
    kernel<<<grid, block, 0, m.stream>>>((const T *)m.a, (const T *)m.b, (T *)m.out, m.rows,
                                         m.columns);
    return cudaGetLastError();
}

cudaError_t launch_textbook(gpusum_type type, const matrices &m, textbook way)
{
    bool is_float = type_kind(type) == TYPE_FLOAT;
    switch (type_size(type)) {
    case 1:
        return launch_textbook<uint8_t>(m, way);
    case 2:
        return type == GPUSUM_BF16 ? launch_textbook<__nv_bfloat16>(m, way)
               : is_float          ? launch_textbook<__half>(m, way)
                                   : launch_textbook<uint16_t>(m, way);
    case 4:
        return is_float ? launch_textbook<float>(m, way) : launch_textbook<uint32_t>(m, way);
    default:
        return is_float ? launch_textbook<double>(m, way) : launch_textbook<uint64_t>(m, way);
    }
}

const char *outcome(cudaError_t error)
{
    return error ? cudaGetErrorString(error) : nullptr;
}

} // namespace

EXPORT const char *add_textbook(const matrices *m, int way)
{
    gpusum_type type;
    if (!type_parse(m->type, &type))
        return "unknown type";
    return outcome(launch_textbook(type, *m, (textbook)way));
}

/* `bad` is two words of device memory, which stay as they are unless an element overflows. */
EXPORT const char *add_ours(const matrices *m, int overflow, unsigned long long *bad)
{
    gpusum_type type;
    if (!type_parse(m->type, &type))
        return "unknown type";
    sum_spec spec = {type, type, (gpusum_overflow)overflow, 2, false, nullptr, nullptr};
    cuda_arrays arrays = {};
    cuda_operand pair[] = {{{(char *)m->a, type, IN_GPU_MEMORY}, 1},
                           {{(char *)m->b, type, IN_GPU_MEMORY}, 1}};
    arrays.operands = pair;
    arrays.out = {(char *)m->out, type, IN_GPU_MEMORY};
    arrays.count = uint64_t{m->rows} * m->columns;
    arrays.first_bad = &bad[0];
    arrays.any_bad = (int *)&bad[1];
    return outcome(cuda_sum_launch(&spec, &arrays, BLOCK, m->stream));
}
