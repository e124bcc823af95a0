// A vertex's edges are the first `degree` of its row of `edges`. A depth of -1 means not yet reached.
__kernel void expand(__global int* degree, __global int* edges, __global int* depth, __global char* frontier,
                     __global int* offer, int vertices, int most_edges)
{
    int vertex = get_global_id(0);
    if (vertex < vertices && frontier[vertex]) {
        for (int edge = 0; edge < degree[vertex]; edge++) {
            int neighbour = edges[vertex * most_edges + edge];
            // All who write here in one round write the same value.
            if (depth[neighbour] < 0)
                offer[neighbour] = depth[vertex] + 1;
        }
    }
}

__kernel void settle(__global int* depth, __global char* frontier, __global int* offer, __global int* more,
                     int vertices)
{
    int vertex = get_global_id(0);
    if (vertex < vertices) {
        frontier[vertex] = depth[vertex] < 0 && offer[vertex] > 0;
        if (frontier[vertex]) {
            depth[vertex] = offer[vertex];
            more[0] = 1;
        }
    }
}
