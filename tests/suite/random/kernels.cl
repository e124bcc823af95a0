// The kernels of random graphs. `generate.rs` has the same arithmetic for the host.

// Ranges of two buffers, which may be one. `how` is 0 to overwrite, 1 to update, 2 to write evens.
kernel void ranged(global uint* out, uint to, global const uint* in, uint from, uint n, uint how, uint k) {
    uint i = get_global_id(0);
    if (i >= n || (how == 2 && i % 2)) return;
    out[to + i] = (how == 1 ? out[to + i] * 3 : i) + in[from + i] + k;
}

kernel void map(global const uint* in, global uint* out, uint n, uint k) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    out[i] = in[i] * 5 + k + i;
}

kernel void zip(global const uint* a, global const uint* b, global uint* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = (out[i] ^ a[i]) + 7 * b[i];
}

// Depends on the shape of its launch.
kernel void geometry(global uint* x, uint n) {
    size_t i = get_global_id(0);
    if (i < n) x[i] += get_global_size(0) + 3 * get_group_id(0) + 5 * get_num_groups(0) + 7 * get_local_id(0);
}

kernel void stencil(global const uint* in, global uint* out, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    out[y * width + x] = in[max(y - 1, 0) * width + x] + 2 * in[min(y + 1, height - 1) * width + (x + 1) % width];
}

// One work-group, with a barrier and local memory.
kernel void rotate_head(global uint* x, local uint* shared, uint n) {
    uint i = get_local_id(0);
    if (i < n) shared[i] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (i < n) x[i] = shared[(i + 1) % n] + 1;
}

// `op` is 0 to add, 1 for the least, 2 for the greatest.
kernel void accumulate(global const uint* in, uint n, global uint* into, uint bins, uint op) {
    uint i = get_global_id(0);
    if (i >= n) return;
    if (op == 0) atomic_add(into + i % bins, in[i]);
    if (op == 1) atomic_min(into + i % bins, in[i]);
    if (op == 2) atomic_max(into + i % bins, in[i]);
}

kernel void parity(global const uint* in, global uint* flag) { *flag = *in >> 1 & 1; }

kernel void decrement(global uint* flag) { --*flag; }

kernel void masked(global uint* x, uint n, global const uint* mask) {
    size_t i = get_global_id(0);
    if (i < n) x[i] += mask ? mask[i] : 11;
}

kernel void bytes(global uchar* x, uint n) {
    size_t i = get_global_id(0);
    if (i < n) x[i] += 3;
}

typedef struct { uint once, twice, key; } Triple;

kernel void to_triples(global const uint* in, global Triple* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = (Triple){in[i], 2 * in[i], 9};
}

kernel void from_triples(global const Triple* in, global uint* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = (in[i].once + in[i].twice) ^ in[i].key;
}

kernel void to_complex(global const uint* in, global float2* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = (float2)((float)(in[i] & 0xffff), (float)(in[i] >> 16));
}

kernel void from_complex(global const float2* in, global uint* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = (uint)in[i].x << 16 | (uint)in[i].y;
}
