// `table` has a row for each sample and a column for each variable.
__kernel void average(__global float* table, __global float* mean, int samples, int variables)
{
    int v = get_global_id(0);
    if (v < variables) {
        mean[v] = 0.0f;
        for (int s = 0; s < samples; s++)
            mean[v] += table[s * variables + v];
        mean[v] /= (float)samples;
    }
}

__kernel void centre(__global float* table, __global float* mean, int samples, int variables)
{
    int v = get_global_id(0);
    int s = get_global_id(1);
    if (s < samples && v < variables)
        table[s * variables + v] -= mean[v];
}

// Each item does a row of the lower triangle, and mirrors it.
__kernel void covary(__global float* table, __global float* result, int samples, int variables)
{
    int v = get_global_id(0);
    if (v < variables) {
        for (int w = 0; w <= v; w++) {
            result[v * variables + w] = 0.0f;
            for (int s = 0; s < samples; s++)
                result[v * variables + w] += table[s * variables + v] * table[s * variables + w];
            result[v * variables + w] /= (float)(samples - 1);
            result[w * variables + v] = result[v * variables + w];
        }
    }
}
