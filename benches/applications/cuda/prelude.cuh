// Enough of OpenCL C for plain scalar kernels to compile as CUDA. `translate.rs` replaces the qualifiers.

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define CLK_LOCAL_MEM_FENCE 1
#define CLK_GLOBAL_MEM_FENCE 2
#define FLT_MAX 3.402823466e+38f
#define MAXFLOAT FLT_MAX
#define INT_MAX 2147483647
#define INFINITY __int_as_float(0x7f800000)
#define M_PI_F 3.141592654f

#define ALONG(axis, vector) ((axis) == 0 ? vector.x : (axis) == 1 ? vector.y : vector.z)
inline size_t get_local_id(uint axis) { return ALONG(axis, threadIdx); }
inline size_t get_local_size(uint axis) { return ALONG(axis, blockDim); }
inline size_t get_group_id(uint axis) { return ALONG(axis, blockIdx); }
inline size_t get_num_groups(uint axis) { return ALONG(axis, gridDim); }
// In 32 bits, as CUDA programs do.
inline size_t get_global_id(uint axis) { return ALONG(axis, blockIdx) * ALONG(axis, blockDim) + ALONG(axis, threadIdx); }
inline size_t get_global_size(uint axis) { return ALONG(axis, gridDim) * ALONG(axis, blockDim); }
#undef ALONG

inline void barrier(int) { __syncthreads(); }
inline void mem_fence(int) { __threadfence(); }

inline float mad(float a, float b, float c) { return a * b + c; }
inline int mul24(int a, int b) { return __mul24(a, b); }
template <class T> inline T clamp(T x, T low, T high) { return min(max(x, low), high); }

#define native_divide __fdividef
#define native_exp __expf
#define native_log __logf
#define native_sqrt sqrtf
#define atomic_add atomicAdd
#define atomic_sub atomicSub
#define atomic_min atomicMin
#define atomic_max atomicMax
#define atomic_xchg atomicExch
#define atomic_cmpxchg atomicCAS
#define atomic_inc(pointer) atomicAdd(pointer, 1)

// Holds all of a launch's `local` arguments.
extern __shared__ __align__(16) char local_arguments[];

// Converts to whatever pointer a kernel takes.
struct AnyPointer {
    void* address;
    template <class T> operator T*() const { return (T*)address; }
};
