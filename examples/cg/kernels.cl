// The steps of conjugate gradients. Scalars stay on the device, in buffers of one element.

#define GROUP 64

// q = A p, where A is the five-point Laplacian on an `n` by `n` grid.
kernel void apply(global const float* p, global float* q, int n) {
    int i = get_global_id(0), x = i % n, y = i / n;
    q[i] = 4 * p[i] - (x > 0 ? p[i - 1] : 0) - (x < n - 1 ? p[i + 1] : 0)
                    - (y > 0 ? p[i - n] : 0) - (y < n - 1 ? p[i + n] : 0);
}

// Each work-group sums its share of a . b.
kernel void dot_parts(global const float* a, global const float* b, global float* parts, int len) {
    local float sums[GROUP];
    int item = get_local_id(0);
    float sum = 0;
    for (int i = get_global_id(0); i < len; i += get_global_size(0)) sum += a[i] * b[i];
    sums[item] = sum;
    for (int step = GROUP / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < step) sums[item] += sums[item + step];
    }
    if (item == 0) parts[get_group_id(0)] = sums[0];
}

float total(global const float* parts) {
    float sum = 0;
    for (int i = 0; i < GROUP; i++) sum += parts[i];
    return sum;
}

// Starts from the parts of r . r.
kernel void begin(global const float* parts, global float* rr, global float* goal, global int* more,
                  float tolerance) {
    *rr = total(parts);
    *goal = tolerance * tolerance * *rr;
    *more = *rr > *goal;
}

// alpha = r . r / p . q, from the parts of p . q.
kernel void step_length(global const float* parts, global const float* rr, global float* alpha) {
    *alpha = *rr / total(parts);
}

// y += sign * alpha * x
kernel void axpy(global float* y, global const float* x, global const float* alpha, float sign) {
    size_t i = get_global_id(0);
    y[i] += sign * *alpha * x[i];
}

// beta = the new r . r over the old, from the parts of the new.
kernel void progress(global const float* parts, global float* rr, global const float* goal,
                     global float* beta, global int* more) {
    float now = total(parts);
    *beta = now / *rr;
    *rr = now;
    *more = now > *goal;
}

// p = r + beta * p
kernel void turn(global float* p, global const float* r, global const float* beta) {
    size_t i = get_global_id(0);
    p[i] = r[i] + *beta * p[i];
}
