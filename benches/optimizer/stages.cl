// Eight different element-wise stages. `benches/peers/cuda-stages.cu` compiles the same text for CUDA.

#ifdef __CUDACC__
#define KERNEL __global__
#define GLOBAL
#define ID (blockIdx.x * (size_t)blockDim.x + threadIdx.x)
#else
#define KERNEL kernel
#define GLOBAL global
#define ID get_global_id(0)
#endif

#define STAGE(name, value)                                                    \
    KERNEL void name(GLOBAL const float* in, GLOBAL float* out, unsigned n) { \
        size_t i = ID;                                                        \
        if (i >= n) return;                                                   \
        float x = in[i];                                                      \
        out[i] = value;                                                       \
    }

STAGE(stage0, x * 1.5f)
STAGE(stage1, x + 0.25f)
STAGE(stage2, fmax(x, 0.5f))
STAGE(stage3, x * x)
STAGE(stage4, 3.0f - x)
STAGE(stage5, fabs(x))
STAGE(stage6, fmin(x, 2.0f))
STAGE(stage7, x > 1.0f ? x * 0.5f : x)
