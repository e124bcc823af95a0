// An edge detector. Every image is row-major, `w` by `h`.

float at(global const float* image, int x, int y, int w, int h) {
    return image[clamp(y, 0, h - 1) * w + clamp(x, 0, w - 1)];
}

// A 5 x 5 binomial blur.
kernel void blur(global const uchar* photo, global float* soft, int w, int h) {
    const float weight[5] = {1, 4, 6, 4, 1};
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int j = -2; j <= 2; j++)
        for (int i = -2; i <= 2; i++)
            sum += weight[j + 2] * weight[i + 2] * photo[clamp(y + j, 0, h - 1) * w + clamp(x + i, 0, w - 1)];
    soft[y * w + x] = sum / 256;
}

// Sobel's gradient along (dx, dy), which is (1, 0) or (0, 1).
kernel void gradient(global const float* soft, global float* slope, int dx, int dy, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int side = -1; side <= 1; side++) {
        int cx = x + side * dy, cy = y + side * dx;
        sum += (side ? 1 : 2) * (at(soft, cx + dx, cy + dy, w, h) - at(soft, cx - dx, cy - dy, w, h));
    }
    slope[y * w + x] = sum;
}

kernel void magnitude(global const float* gx, global const float* gy, global uchar* strength) {
    size_t i = get_global_id(0);
    strength[i] = convert_uchar_sat(sqrt(gx[i] * gx[i] + gy[i] * gy[i]) / 2);
}

kernel void histogram(global const uchar* strength, global uint* counts) {
    atomic_inc(counts + strength[get_global_id(0)]);
}

// The lowest level that at most `share` of the pixels exceed. One work item.
kernel void choose_level(global const uint* counts, global uchar* level, uint pixels, float share) {
    uint above = 0, found = 255;
    while (found > 0 && above + counts[found] <= share * pixels) above += counts[found--];
    *level = found;
}

kernel void threshold(global const uchar* strength, global const uchar* level, global uchar* edges) {
    size_t i = get_global_id(0);
    edges[i] = strength[i] > *level ? 255 : 0;
}
