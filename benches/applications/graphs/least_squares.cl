// residual = a x - b
__kernel void find_residual(__global float* a, __global float* x, __global float* b, __global float* residual,
                            int rows, int columns)
{
    int row = get_global_id(0);
    if (row < rows) {
        residual[row] = -b[row];
        for (int column = 0; column < columns; column++)
            residual[row] += a[row * columns + column] * x[column];
    }
}

// gradient += a' residual
__kernel void add_gradient(__global float* a, __global float* residual, __global float* gradient,
                           int rows, int columns)
{
    int column = get_global_id(0);
    if (column < columns) {
        for (int row = 0; row < rows; row++)
            gradient[column] += a[row * columns + column] * residual[row];
    }
}
