// Waves in a square tank of `n` by `n` cells, with two slits in a wall a quarter of the way across.

bool is_wall(int x, int y, int n) {
    int from_middle = abs(y - n / 2);
    return x == n / 4 && (from_middle < n / 16 || from_middle >= n / 8);
}

// Moves the water at the left edge up and down.
kernel void paddle(global float* now, int step, float period, int n) {
    now[get_global_id(0) * n] = sinpi(2 * step / period);
}

// One leapfrog step of the wave equation. `other` holds the step before `now`, and gets the one after it.
kernel void advance(global const float* now, global float* other, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    float around = now[y * n + max(x - 1, 0)] + now[y * n + min(x + 1, n - 1)]
                 + now[max(y - 1, 0) * n + x] + now[min(y + 1, n - 1) * n + x];
    other[i] = is_wall(x, y, n) ? 0 : now[i] + around / 4 - other[i];
}
