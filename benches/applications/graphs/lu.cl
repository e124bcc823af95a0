__kernel void scale_column(__global float* a, int n, int pivot)
{
    int row = pivot + 1 + get_global_id(0);
    if (row < n)
        a[row * n + pivot] /= a[pivot * n + pivot];
}

__kernel void update_rest(__global float* a, int n, int pivot)
{
    int column = pivot + 1 + get_global_id(0);
    int row = pivot + 1 + get_global_id(1);
    if (row < n && column < n)
        a[row * n + column] -= a[row * n + pivot] * a[pivot * n + column];
}
