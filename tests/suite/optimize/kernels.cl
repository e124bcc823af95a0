// The kernels of the optimiser's tests.

kernel void scale(global const float* restrict in, global float* restrict out, float k, uint n) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    out[i] = in[i] * k;
}

kernel void shift(global const float* in, global float* out, float k, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = in[i] + k;
}

// The same, through a pointer that no register can stand for.
kernel void shift_far(global const float* in, global float* out, float k, uint n) {
    size_t i = get_global_id(0);
    if (i < n) *(out + i) = *(in + i) + k;
}

kernel void index_2d(global const float* in, global float* out, uint width, uint height) {
    uint x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height) out[y * width + x] = in[y * width + x] * 0.3f + x + 100 * y;
}

kernel void add_index(global const uint* in, global uint* out, uint n) {
    size_t i = get_global_id(0);
    if (i < n) out[i] = in[i] + i;
}

uint everything(void) {
    uint h = get_work_dim();
    for (uint axis = 0; axis < 3; axis++) {
        h = (((h * 31 + get_global_id(axis)) * 31 + get_global_size(axis)) * 31 + get_global_offset(axis)) * 31;
        h = (((h + get_local_id(axis)) * 31 + get_local_size(axis)) * 31 + get_group_id(axis)) * 31;
        h += get_num_groups(axis);
    }
    return h;
}

// Mixes all that a work item can ask into its element.
kernel void ask(global uint* x, uint width, uint height) {
    size_t i = (get_global_id(2) * height + get_global_id(1)) * width + get_global_id(0);
    x[i] = x[i] * 7 + everything();
}

kernel void mix_in(global uint* x, global const uint* y, uint k) { *x = (*x ^ *y) * 2654435761u + k; }

kernel void every_type(global ulong* x, char a, ushort b, long c, float d, int3 e, constant uint* f) {
    *x = *x * 3 + a + b + c + (long)(d * 8) + e.x + 2 * e.y + 3 * e.z + *f;
}

// Reads its neighbours' elements from a tile in local memory.
kernel void tiled(global const uint* in, global uint* out) {
    local uint tile[16];
    tile[get_local_id(0)] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[15 - get_local_id(0)] + get_group_id(0);
}

// Reverses a group's elements through both kinds of local memory.
kernel void reverse(global uint* x, local uint* given, uint k) {
    local uint own[64], first;
    uint i = get_local_id(1) * get_local_size(0) + get_local_id(0), n = get_local_size(0) * get_local_size(1);
    x += get_group_id(0) * n;
    own[i] = x[i];
    if (i == 0) first = x[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    given[i] = own[n - 1 - i] + first;
    barrier(CLK_LOCAL_MEM_FENCE);
    x[i] = given[(i + 1) % n] * 3 + k;
}

kernel void sum(global const uint* x, global uint* total) {
    local uint parts[64];
    uint i = get_local_id(0);
    parts[i] = x[i];
    for (uint step = 32; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < step) parts[i] += parts[i + step];
    }
    if (i == 0) *total += parts[0];
}

kernel void spread(global uint* x, global const uint* value) { x[get_global_id(0)] += *value + get_global_id(0); }

kernel void spin(global uint* x, uint rounds) {
    for (uint k = 0; k < rounds; k++) *x = *x * 5 + 1;
}

kernel void smooth(global const float* in, global float* out, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    out[y * width + x] = in[max(y - 2, 0) * width + x] + in[min(y + 1, height - 1) * width + max(x - 1, 0)];
}

kernel void stir(global const uint* restrict in, global uint* restrict out, uint n) {
    uint i = get_global_id(0);
    out[i] = in[n - 1 - i] * 2654435761u + in[(i + n / 3) % n] + i;
}

kernel void count_down(global uint* left) { *left -= 1; }
