#define SIDE 16

// `table` is n + 1 square. Its first row and column are the distances from an empty string.
__kernel void start_table(__global int* table, int n)
{
    int i = get_global_id(0);
    if (i <= n) {
        table[i] = i;
        table[i * (n + 1)] = i;
    }
}

// Each group fills one block of an anti-diagonal of blocks, and each item one row of its block.
__kernel void fill_blocks(__global int* first, __global int* second, __global int* table, __local int* block,
                          int n, int diagonal, int top_block)
{
    int item = get_local_id(0);
    int block_row = top_block + get_group_id(0);
    int top = block_row * SIDE;
    int left = (diagonal - block_row) * SIDE;
    int corner = top * (n + 1) + left;

    if (item == 0)
        block[0] = table[corner];
    block[item + 1] = table[corner + item + 1];
    block[(item + 1) * (SIDE + 1)] = table[corner + (item + 1) * (n + 1)];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int wave = 0; wave < 2 * SIDE - 1; wave++) {
        int column = wave - item;
        if (column >= 0 && column < SIDE) {
            int at = (item + 1) * (SIDE + 1) + column + 1;
            int replace = block[at - SIDE - 2] + (first[top + item] != second[left + column]);
            int skip = min(block[at - 1], block[at - SIDE - 1]) + 1;
            block[at] = min(replace, skip);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int row = 1; row <= SIDE; row++)
        table[corner + row * (n + 1) + item + 1] = block[row * (SIDE + 1) + item + 1];
}
