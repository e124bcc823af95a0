__kernel void score_hubs(__global float* links, __global float* authority, __global float* hub, int n)
{
    int from = get_global_id(0);
    if (from < n) {
        hub[from] = 0.0f;
        for (int to = 0; to < n; to++)
            hub[from] += links[from * n + to] * authority[to];
    }
}

__kernel void score_authorities(__global float* links, __global float* hub, __global float* authority, int n)
{
    int to = get_global_id(0);
    if (to < n) {
        authority[to] = 0.0f;
        for (int from = 0; from < n; from++)
            authority[to] += links[from * n + to] * hub[from];
    }
}
