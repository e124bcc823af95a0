#define NEIGHBOURS 4

float growth(float amount, float rate)
{
    return rate * amount * (1.0f - amount);
}

__kernel void find_slope(__global float* amount, __global int* neighbours, __global float* coupling,
                         __global float* slope, float rate, int cells)
{
    int cell = get_global_id(0);
    if (cell >= cells)
        return;
    slope[cell] = growth(amount[cell], rate);
    for (int side = 0; side < NEIGHBOURS; side++) {
        int other = neighbours[side * cells + cell];
        slope[cell] += coupling[side * cells + cell] * (amount[other] - amount[cell]);
    }
}

__kernel void take_stage(__global float* start, __global float* slope, __global float* amount, float dt,
                         int stages_left, int cells)
{
    int cell = get_global_id(0);
    if (cell >= cells)
        return;
    amount[cell] = start[cell] + dt / (float)stages_left * slope[cell];
}
