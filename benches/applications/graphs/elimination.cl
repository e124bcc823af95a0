// `system` has n rows of n coefficients and a right-hand side.
__kernel void find_factors(__global float* system, __global float* factors, int n, int pivot)
{
    int row = get_global_id(0);
    if (row > pivot && row < n)
        factors[row] = system[row * (n + 1) + pivot] / system[pivot * (n + 1) + pivot];
}

// The first axis goes down the rows, so neighbouring items touch distant elements.
__kernel void subtract_rows(__global float* system, __global float* factors, int n, int pivot)
{
    int row = get_global_id(0);
    int column = get_global_id(1);
    if (row > pivot && row < n && column >= pivot && column <= n)
        system[row * (n + 1) + column] -= factors[row] * system[pivot * (n + 1) + column];
}
