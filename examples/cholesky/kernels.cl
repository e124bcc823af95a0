// The steps of a tiled Cholesky factorisation. Each is one work-group, with an item for each element
// of a tile.

#define B 16

// Replaces the lower triangle of `a` by its factor.
kernel void potrf(global float* a) {
    int j = get_global_id(0), i = get_global_id(1);
    float value = a[i * B + j];
    for (int k = 0; k < B; k++) {
        if (i == k && j == k) a[i * B + j] = sqrt(value);
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (i > k && j == k) a[i * B + j] = value / a[k * B + k];
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (i >= j && j > k) value -= a[i * B + k] * a[j * B + k];
    }
}

// a = a / transpose(l), where `l` is lower triangular.
kernel void trsm(global const float* l, global float* a) {
    int j = get_global_id(0), i = get_global_id(1);
    float value = a[i * B + j];
    for (int k = 0; k < B; k++) {
        if (j == k) a[i * B + j] = value / l[k * B + k];
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (j > k) value -= a[i * B + k] * l[j * B + k];
    }
}

// c -= a * transpose(b)
kernel void gemm(global const float* a, global const float* b, global float* c) {
    int j = get_global_id(0), i = get_global_id(1);
    float sum = 0;
    for (int k = 0; k < B; k++) sum += a[i * B + k] * b[j * B + k];
    c[i * B + j] -= sum;
}
