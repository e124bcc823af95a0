// Finds what moves in front of a still camera. The background is in 256ths of a grey level.

kernel void detect(global const uchar* frame, global const int* background, global uchar* moving, int threshold) {
    size_t i = get_global_id(0);
    moving[i] = abs(256 * frame[i] - background[i]) > 256 * threshold ? 255 : 0;
}

// A running average, which forgets an eighth in each frame.
kernel void learn(global const uchar* frame, global int* background) {
    size_t i = get_global_id(0);
    background[i] += (256 * frame[i] - background[i]) / 8;
}
