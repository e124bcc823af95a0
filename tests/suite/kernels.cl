// Small kernels that many tests use. Each work item handles the element at its global id.

kernel void iota(global uint* out, uint first) { out[get_global_id(0)] = first + get_global_id(0); }

kernel void add(global uint* x, uint amount) { x[get_global_id(0)] += amount; }

kernel void scale(global const uint* in, global uint* out, uint factor) {
    out[get_global_id(0)] = in[get_global_id(0)] * factor;
}

kernel void sum2(global const uint* a, global const uint* b, global uint* out) {
    out[get_global_id(0)] = a[get_global_id(0)] + b[get_global_id(0)];
}

kernel void total(global const uint* in, global uint* sum) { atomic_add(sum, in[get_global_id(0)]); }

// Counts `left` down, and leaves in `flag` whether anything is left.
kernel void count_down(global uint* left, global uint* flag) { *flag = --*left > 0; }

// Copies `in` to `out`, and takes a while over it.
kernel void slow_copy(global const uint* in, global uint* out, uint rounds) {
    // It never becomes 0, but no compiler can tell. A `volatile` counter is not enough for all of them.
    uint busy = 1;
    for (uint i = 0; i < rounds; i++) busy = rotate(busy ^ (busy << 1), 5u);
    out[get_global_id(0)] = busy ? in[get_global_id(0)] : 0;
}
