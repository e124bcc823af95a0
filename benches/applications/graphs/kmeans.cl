// `points` has a row for each point, and `centres` for each cluster.
__kernel void assign(__global float* points, __global float* centres, __global int* cluster_of,
                     int count, int clusters, int features)
{
    int point = get_global_id(0);
    if (point < count) {
        float nearest = INFINITY;
        for (int cluster = 0; cluster < clusters; cluster++) {
            float squares = 0.0f;
            for (int f = 0; f < features; f++) {
                float gap = points[point * features + f] - centres[cluster * features + f];
                squares += gap * gap;
            }
            if (squares < nearest) {
                nearest = squares;
                cluster_of[point] = cluster;
            }
        }
    }
}

// Sums each share of the points by cluster. The column after the features counts them.
__kernel void sum_shares(__global float* points, __global int* cluster_of, __global float* sums,
                         int count, int clusters, int features, int shares)
{
    int f = get_global_id(0);
    int share = get_global_id(1);
    if (f <= features && share < shares) {
        for (int point = share; point < count; point += shares) {
            int row = share * clusters + cluster_of[point];
            sums[row * (features + 1) + f] += f < features ? points[point * features + f] : 1.0f;
        }
    }
}

__kernel void move_centres(__global float* sums, __global float* centres, int clusters, int features, int shares)
{
    int f = get_global_id(0);
    int cluster = get_global_id(1);
    if (f < features && cluster < clusters) {
        float total = 0.0f;
        float members = 0.0f;
        for (int share = 0; share < shares; share++) {
            int row = share * clusters + cluster;
            total += sums[row * (features + 1) + f];
            members += sums[row * (features + 1) + features];
        }
        if (members > 0.0f)
            centres[cluster * features + f] = total / members;
    }
}
