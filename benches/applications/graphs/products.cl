// c = a b, where a is rows x inner and b is inner x columns.
__kernel void multiply(__global float* a, __global float* b, __global float* c, int rows, int inner, int columns)
{
    int column = get_global_id(0);
    int row = get_global_id(1);
    if (row < rows && column < columns) {
        c[row * columns + column] = 0.0f;
        for (int k = 0; k < inner; k++)
            c[row * columns + column] += a[row * inner + k] * b[k * columns + column];
    }
}

// c = keep c + gain a b', where all three are n x n.
__kernel void add_transposed(__global float* a, __global float* b, __global float* c, float keep, float gain, int n)
{
    int column = get_global_id(0);
    int row = get_global_id(1);
    if (row < n && column < n) {
        c[row * n + column] *= keep;
        for (int k = 0; k < n; k++)
            c[row * n + column] += gain * a[row * n + k] * b[column * n + k];
    }
}
