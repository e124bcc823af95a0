// Every grid is `n` cells along each axis.

float pixel(__global float* image, int x, int y, int n)
{
    return image[clamp(y, 0, n - 1) * n + clamp(x, 0, n - 1)];
}

// Sobel's slope along (dx, dy), which is (1, 0) or (0, 1).
__kernel void slope(__global float* image, __global float* out, int dx, int dy, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    float sum = 0;
    for (int side = -1; side <= 1; side++) {
        float ahead = pixel(image, x + dx + side * dy, y + dy + side * dx, n);
        float behind = pixel(image, x - dx + side * dy, y - dy + side * dx, n);
        sum += (side == 0 ? 2 : 1) * (ahead - behind);
    }
    out[y * n + x] = sum;
}

__kernel void multiply(__global float* left, __global float* right, __global float* out)
{
    int i = get_global_id(0);
    out[i] = left[i] * right[i];
}

__kernel void add_window(__global float* image, __global float* out, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    float sum = 0;
    for (int row = y - 1; row <= y + 1; row++)
        for (int column = x - 1; column <= x + 1; column++)
            sum += pixel(image, column, row, n);
    out[y * n + x] = sum;
}

__kernel void respond(__global float* xx, __global float* yy, __global float* xy, __global float* out)
{
    int i = get_global_id(0);
    float trace = xx[i] + yy[i];
    out[i] = xx[i] * yy[i] - xy[i] * xy[i] - 0.05f * trace * trace;
}

__kernel void diffuse(__global float* heat, __global float* next, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    float around = pixel(heat, x - 1, y, n) + pixel(heat, x + 1, y, n) + pixel(heat, x, y - 1, n) + pixel(heat, x, y + 1, n);
    next[y * n + x] = 0.5f * heat[y * n + x] + 0.125f * around;
}

__constant float BINOMIAL[7] = {1, 6, 15, 20, 15, 6, 1};

int mirror(int i, int n)
{
    return i < 0 ? -i : i >= n ? 2 * n - 2 - i : i;
}

// Along (dx, dy), as for `slope`.
__kernel void soften(__global float* image, __global float* out, int dx, int dy, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    float sum = 0;
    for (int k = -3; k <= 3; k++)
        sum += BINOMIAL[k + 3] * image[mirror(y + k * dy, n) * n + mirror(x + k * dx, n)];
    out[y * n + x] = sum / 64;
}

__kernel void sharpen(__global float* image, __global float* soft, __global float* out, float amount)
{
    int i = get_global_id(0);
    float detail = image[i] - soft[i];
    out[i] = fabs(detail) < 0.01f ? image[i] : image[i] + amount * detail;
}

__kernel void diffuse_in_cube(__global float* heat, __global float* next, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    int z = get_global_id(2);
    int at = (z * n + y) * n + x;
    if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1)
        next[at] = heat[at];
    else
        next[at] = 0.4f * heat[at]
            + 0.1f * (heat[at - 1] + heat[at + 1] + heat[at - n] + heat[at + n] + heat[at - n * n] + heat[at + n * n]);
}

// The surface wraps round.
__kernel void accelerate(__global float* height, __global float* speed, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    float around = height[y * n + (x + 1) % n] + height[y * n + (x + n - 1) % n]
        + height[(y + 1) % n * n + x] + height[(y + n - 1) % n * n + x];
    speed[y * n + x] += 0.2f * (around - 4 * height[y * n + x]);
}

__kernel void advance(__global float* height, __global float* speed)
{
    int i = get_global_id(0);
    height[i] += 0.5f * speed[i];
}

// Sound from a point source, through a round lens in which it is slower. `before` becomes the next step.
__kernel void propagate(__global float* now, __global float* before, int n, int step)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    int at = y * n + x;
    int dx = x - n / 2;
    int dy = y - n / 2;
    float courant = dx * dx + dy * dy < n * n / 36 ? 0.1f : 0.25f;
    float around = now[y * n + max(x - 1, 0)] + now[y * n + min(x + 1, n - 1)]
        + now[max(y - 1, 0) * n + x] + now[min(y + 1, n - 1) * n + x];
    float next = 2.0f * now[at] - before[at] + courant * (around - 4.0f * now[at]);
    if (x == n / 4 && y == n / 2)
        next = step % 32 < 16 ? 1.0f : -1.0f;
    before[at] = next;
}

__kernel void subtract(__global float* left, __global float* right, __global float* out)
{
    int i = get_global_id(0);
    out[i] = left[i] - right[i];
}

// `image` is twice as long along each axis.
__kernel void halve(__global float* image, __global float* out, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    out[y * n + x] = image[4 * y * n + 2 * x];
}

// As `soften`, for a picture whose pixels each have a red, a green and a blue.
__kernel void soften_colours(__global float* image, __global float* out, int dx, int dy, int n)
{
    int x = get_global_id(0);
    int y = get_global_id(1);
    for (int colour = 0; colour < 3; colour++) {
        float sum = 0;
        for (int k = -3; k <= 3; k++)
            sum += BINOMIAL[k + 3] * image[3 * (mirror(y + k * dy, n) * n + mirror(x + k * dx, n)) + colour];
        out[3 * (y * n + x) + colour] = sum / 64;
    }
}

__kernel void to_grey(__global float* image, __global float* grey)
{
    int i = get_global_id(0);
    grey[i] = 0.299f * image[3 * i] + 0.587f * image[3 * i + 1] + 0.114f * image[3 * i + 2];
}
