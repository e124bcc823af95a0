kernel void nothing(global float* out) {}

// 32 operations a round, in chains that do not wait for each other.
kernel void arithmetic(global float* out, uint rounds) {
    float4 a = (float4)(0, 1, 2, 3) + (float)get_global_id(0), b = a + 4, c = a + 8, d = a + 12;
    for (uint round = 0; round < rounds; round++) {
        a = a * 0.999f + 0.5f;
        b = b * 0.998f + 0.5f;
        c = c * 0.997f + 0.5f;
        d = d * 0.996f + 0.5f;
    }
    out[get_global_id(0)] = dot(a + b, c + d);
}

// Reads and writes 16 bytes.
kernel void stream(global uint4* data) { data[get_global_id(0)] += 1; }
