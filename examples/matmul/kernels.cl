// c += a * b, for square tiles whose `side` is a multiple of 16, in work-groups of 16 x 16.
kernel void multiply_add(global const float* a, global const float* b, global float* c, int side) {
    local float from_a[16][16], from_b[16][16];
    int j = get_global_id(0), i = get_global_id(1), x = get_local_id(0), y = get_local_id(1);
    float sum = 0;
    for (int start = 0; start < side; start += 16) {
        from_a[y][x] = a[i * side + start + x];
        from_b[y][x] = b[(start + y) * side + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += from_a[y][k] * from_b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[i * side + j] += sum;
}
