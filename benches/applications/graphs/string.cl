__kernel void accelerate(__global float* height, __global float* speed, float stiffness, int n)
{
    int i = get_global_id(0);
    if (i > 0 && i < n - 1)
        speed[i] += stiffness * (height[i - 1] - 2.0f * height[i] + height[i + 1]);
}

__kernel void advance(__global float* height, __global float* speed, float dt, int n)
{
    int i = get_global_id(0);
    if (i > 0 && i < n - 1)
        height[i] += dt * speed[i];
}
