// The velocities lie between the pressures, and are 0 at the walls.
__kernel void push_x(__global float* pressure, __global float* vx, float courant, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < width - 1 && y < height)
        vx[y * width + x] -= courant * (pressure[y * width + x + 1] - pressure[y * width + x]);
}

__kernel void push_y(__global float* pressure, __global float* vy, float courant, int width, int height)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < width && y < height - 1)
        vy[y * width + x] -= courant * (pressure[(y + 1) * width + x] - pressure[y * width + x]);
}

// The first column is a loudspeaker.
__kernel void compress(__global float* pressure, __global float* vx, __global float* vy, __global float* signal,
                       float courant, int width, int height, int step)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x < width && y > 0 && y < height) {
        int at = y * width + x;
        if (x == 0)
            pressure[at] = signal[step];
        else
            pressure[at] -= courant * (vx[at] - vx[at - 1] + vy[at] - vy[at - width]);
    }
}
