#define SIDE 16

// Takes `steps` steps on a tile in local memory. Each step spoils one more ring of the tile, so tiles overlap.
__kernel void conduct(__global float* before, __global float* source, __global float* after, int width, int height,
                      int steps, float dt, float capacity, float lateral, float vertical, float ambient)
{
    __local float tile[SIDE][SIDE];
    int u = get_local_id(0);
    int v = get_local_id(1);
    int stride = SIDE - 2 * steps;
    int x = get_group_id(0) * stride + u - steps;
    int y = get_group_id(1) * stride + v - steps;
    int on_plate = x >= 0 && x < width && y >= 0 && y < height;

    // The plate's edges are insulated.
    int left = (u > 0 && x > 0) ? u - 1 : u;
    int right = (u < SIDE - 1 && x < width - 1) ? u + 1 : u;
    int up = (v > 0 && y > 0) ? v - 1 : v;
    int down = (v < SIDE - 1 && y < height - 1) ? v + 1 : v;

    float heat = on_plate ? before[y * width + x] : ambient;
    float supply = on_plate ? source[y * width + x] : 0.0f;
    for (int step = 0; step < steps; step++) {
        tile[v][u] = heat;
        barrier(CLK_LOCAL_MEM_FENCE);
        float around = tile[v][left] + tile[v][right] + tile[up][u] + tile[down][u];
        heat += dt / capacity * (supply + (around - 4.0f * heat) / lateral + (ambient - heat) / vertical);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (on_plate && u >= steps && u < SIDE - steps && v >= steps && v < SIDE - steps)
        after[y * width + x] = heat;
}
