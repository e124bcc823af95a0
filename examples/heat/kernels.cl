// One explicit step of the heat equation on an `n` by `n` plate whose surroundings are at 0.
kernel void diffuse(global const float* now, global float* next, float rate, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    float around = (x > 0 ? now[i - 1] : 0) + (x < n - 1 ? now[i + 1] : 0)
                 + (y > 0 ? now[i - n] : 0) + (y < n - 1 ? now[i + n] : 0);
    next[i] = now[i] + rate * (around - 4 * now[i]);
}
