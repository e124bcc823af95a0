// These stand for the transfers of a grid, which would take longer than its stencils.

__kernel void spread(__global float* seed, __global float* grid, int seeds)
{
    int i = get_global_id(0);
    grid[i] = seed[i % seeds];
}

__kernel void sample(__global float* grid, __global float* samples, long cells)
{
    long i = get_global_id(0);
    samples[i] += grid[i * (cells - 1) / (get_global_size(0) - 1)];
}
