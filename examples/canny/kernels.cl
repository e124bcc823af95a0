// Canny's edge detector, in integers. Every image is row-major, `w` by `h`, and repeats its border.

#define AT(image, dx, dy) image[clamp(y + (dy), 0, h - 1) * w + clamp(x + (dx), 0, w - 1)]
#define WEAK 1
#define STRONG 255

// A 5 x 5 binomial blur.
kernel void blur(global const uchar* photo, global uchar* soft, int w, int h) {
    const int weight[5] = {1, 4, 6, 4, 1};
    int x = get_global_id(0), y = get_global_id(1), sum = 0;
    for (int j = -2; j <= 2; j++)
        for (int i = -2; i <= 2; i++) sum += weight[j + 2] * weight[i + 2] * AT(photo, i, j);
    soft[y * w + x] = sum / 256;
}

// Sobel's gradient: its size, and which of the four lines through a pixel is nearest its direction.
kernel void gradient(global const uchar* soft, global ushort* size, global uchar* line, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), gx = 0, gy = 0;
    for (int side = -1; side <= 1; side++) {
        gx += (side ? 1 : 2) * (AT(soft, 1, side) - AT(soft, -1, side));
        gy += (side ? 1 : 2) * (AT(soft, side, 1) - AT(soft, side, -1));
    }
    size[y * w + x] = abs(gx) + abs(gy);
    line[y * w + x] = 12 * abs(gy) <= 5 * abs(gx) ? 0 : 12 * abs(gx) <= 5 * abs(gy) ? 1 : gx * gy > 0 ? 2 : 3;
}

// Marks the ridges of the gradient as weak or strong.
kernel void thin(global const ushort* size, global const uchar* line, global uchar* marks,
                 int low, int high, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), here = size[y * w + x], along = line[y * w + x];
    int dx = along == 1 ? 0 : along == 3 ? -1 : 1, dy = along != 0;
    bool ridge = here > AT(size, -dx, -dy) && here >= AT(size, dx, dy);
    marks[y * w + x] = !ridge || here < low ? 0 : here < high ? WEAK : STRONG;
}

// One step of hysteresis: a weak pixel beside a strong one becomes strong.
kernel void grow(global const uchar* marks, global uchar* grown, global int* changed, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), mark = marks[y * w + x];
    if (mark == WEAK) {
        for (int j = -1; j <= 1; j++)
            for (int i = -1; i <= 1; i++) mark = max(mark, (int)AT(marks, i, j));
        if (mark == STRONG) atomic_or(changed, 1);
    }
    grown[y * w + x] = mark;
}

kernel void keep_strong(global const uchar* marks, global uchar* edges) {
    size_t i = get_global_id(0);
    edges[i] = marks[i] == STRONG ? 255 : 0;
}
