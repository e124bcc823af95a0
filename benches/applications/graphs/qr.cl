__kernel void column_length(__global float* a, __global float* r, int n, int pivot)
{
    if (get_global_id(0) == 0) {
        float squares = 0.0f;
        for (int row = 0; row < n; row++)
            squares += a[row * n + pivot] * a[row * n + pivot];
        r[pivot * n + pivot] = sqrt(squares);
    }
}

__kernel void unit_column(__global float* a, __global float* q, __global float* r, int n, int pivot)
{
    int row = get_global_id(0);
    if (row < n)
        q[row * n + pivot] = a[row * n + pivot] / r[pivot * n + pivot];
}

// Takes the pivot's direction out of each later column.
__kernel void project_out(__global float* a, __global float* q, __global float* r, int n, int pivot)
{
    int column = pivot + 1 + get_global_id(0);
    if (column < n) {
        for (int row = 0; row < n; row++)
            r[pivot * n + column] += q[row * n + pivot] * a[row * n + column];
        for (int row = 0; row < n; row++)
            a[row * n + column] -= r[pivot * n + column] * q[row * n + pivot];
    }
}
