// Corners on a pyramid, by Harris's measure. All is in integers, so every device gives the same points.

int pixel(global const uchar* image, int x, int y, int w, int h) {
    return image[clamp(y, 0, h - 1) * w + clamp(x, 0, w - 1)];
}

// A 3 x 3 binomial blur.
kernel void smooth(global const uchar* photo, global uchar* soft, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            sum += (dx ? 1 : 2) * (dy ? 1 : 2) * pixel(photo, x + dx, y + dy, w, h);
    soft[y * w + x] = (sum + 8) / 16;
}

// Each pixel of `coarse` is the mean of four of `fine`.
kernel void halve(global const uchar* fine, global uchar* coarse, int fine_w, int w) {
    int x = get_global_id(0), y = get_global_id(1), at = 2 * y * fine_w + 2 * x;
    coarse[y * w + x] = (fine[at] + fine[at + 1] + fine[at + fine_w] + fine[at + fine_w + 1] + 2) / 4;
}

// How strongly the 3 x 3 window around a pixel changes in every direction. It is 0 near the border.
kernel void corner_strength(global const uchar* image, global int* strength, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), xx = 0, yy = 0, xy = 0;
    if (x >= 2 && y >= 2 && x < w - 2 && y < h - 2) {
        for (int dy = -1; dy <= 1; dy++) {
            for (int dx = -1; dx <= 1; dx++) {
                int at = (y + dy) * w + x + dx;
                int gx = image[at + 1] - image[at - 1], gy = image[at + w] - image[at - w];
                xx += gx * gx;
                yy += gy * gy;
                xy += gx * gy;
            }
        }
    }
    long trace = xx + yy, measure = (long)xx * yy - (long)xy * xy - trace * trace / 16;
    strength[y * w + x] = max(measure, 0L) / 4096;
}

// Appends each local maximum to `points`, as x and y in the photo, its level and its strength. Of equal
// neighbours only the first counts, so no two points of a level touch.
kernel void keep_peaks(global const int* strength, global int4* points, global int* count,
                       int w, int h, int level, int threshold) {
    int x = get_global_id(0), y = get_global_id(1), at = y * w + x, own = strength[at];
    if (own <= threshold || x < 2 || y < 2 || x >= w - 2 || y >= h - 2) return;
    for (int n = 0; n < 4; n++) {
        int step = n < 3 ? w + n - 1 : 1;
        if (strength[at - step] >= own || strength[at + step] > own) return;
    }
    points[atomic_inc(count)] = (int4)(x << level, y << level, level, own);
}

// 64 bits for each point: which of two pixels is brighter, for pairs around it at its own scale.
kernel void describe(global const uchar* image, global const int4* points, global ulong* descriptors,
                     int count, int w, int h) {
    int i = get_global_id(0);
    if (i >= count) return;
    int4 point = points[i];
    int scale = 1 << point.z;
    ulong bits = 0;
    for (int bit = 0; bit < 64; bit++) {
        int dx = (bit % 8 * 2 - 7) * scale, dy = (bit / 8 * 2 - 7) * scale;
        int first = pixel(image, point.x + dx, point.y + dy, w, h);
        int second = pixel(image, point.x - dy, point.y + dx, w, h);
        bits |= (ulong)(first > second) << bit;
    }
    descriptors[i] = bits;
}
