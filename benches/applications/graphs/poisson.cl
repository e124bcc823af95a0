__kernel void relax(__global float* u, __global float* load, __global float* next, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x > 0 && x < n - 1 && y > 0 && y < n - 1) {
        int at = y * n + x;
        next[at] = 0.25f * (u[at - n] + u[at - 1] + u[at + 1] + u[at + n] + load[at]);
    }
}

__kernel void accept(__global float* u, __global float* next, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x > 0 && x < n - 1 && y > 0 && y < n - 1)
        u[y * n + x] = next[y * n + x];
}
