// Along each line, Thomas's algorithm solves (1 + 2 k) new[i] - k (new[i - 1] + new[i + 1]) = u[i] in place.
__kernel void solve_rows(__global float* u, __global float* k, __global float* ratio, int n)
{
    int y = get_global_id(0);
    if (y < n) {
        ratio[y * n] = 0.0f;
        for (int x = 1; x < n; x++) {
            int at = y * n + x;
            float pivot = 1.0f + k[at] * (2.0f - ratio[at - 1]);
            ratio[at] = k[at] / pivot;
            u[at] = (u[at] + k[at] * u[at - 1]) / pivot;
        }
        for (int x = n - 2; x > 0; x--)
            u[y * n + x] += ratio[y * n + x] * u[y * n + x + 1];
    }
}

// The columns take a launch for each row. The first row of `ratio` holds zeros.
__kernel void sweep_down(__global float* u, __global float* k, __global float* ratio, int n, int y)
{
    int x = get_global_id(0);
    if (x < n) {
        int at = y * n + x;
        float pivot = 1.0f + k[at] * (2.0f - ratio[at - n]);
        ratio[at] = k[at] / pivot;
        u[at] = (u[at] + k[at] * u[at - n]) / pivot;
    }
}

__kernel void sweep_up(__global float* u, __global float* ratio, int n, int y)
{
    int x = get_global_id(0);
    if (x < n)
        u[y * n + x] += ratio[y * n + x] * u[(y + 1) * n + x];
}
