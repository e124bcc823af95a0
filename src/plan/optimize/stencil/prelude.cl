
#define CLFLOW_MOST_PARAMETERS 32

// A work item of a stencil, whose fields are in local memory. Its kernel is given made-up addresses for
// those, which say only which parameter an access is through, and at which index.
typedef struct {
    clflow_item item;
    // For each parameter that is a field, the work item's own cell.
    local char* cells[CLFLOW_MOST_PARAMETERS];
    // The index of that cell in the grid.
    int own;
    // How far the cell really is from the one that the kernel is told of. In the interior, that is one fixed cell.
    long moved_x, moved_y, moved_z;
    // The extents of the grid, and the first two of a patch.
    int width, height, depth, patch_width, patch_height;
} clflow_stencil_item;

#define CLFLOW_ANY (-1)
#define CLFLOW_FIELD(parameter) ((global void*)((ulong)((parameter) + 1) << 40))
#define CLFLOW_CELL(type, parameter, element) \
    (*(local type*)clflow_cell((const clflow_stencil_item*)clflow_it, parameter, sizeof(type), (ulong)&element))
#define CLFLOW_COORDINATE(type, value, x, y, z) \
    ((type)((ulong)value + clflow_moved((const clflow_stencil_item*)clflow_it, x, y, z)))

CLFLOW_INLINE ulong clflow_moved(const clflow_stencil_item* it, ulong slope_x, ulong slope_y, ulong slope_z) {
    return slope_x * it->moved_x + slope_y * it->moved_y + slope_z * it->moved_z;
}

// Takes the shortest way along one axis out of `*distance`, which stays positive.
CLFLOW_INLINE int clflow_along(uint* distance, uint extent) {
    const uint rounded = *distance + extent / 2;
    *distance = rounded / extent;
    return (int)(rounded % extent) - (int)(extent / 2);
}

CLFLOW_INLINE local char* clflow_cell(const clflow_stencil_item* it, int parameter, int size, ulong address) {
    const int index = (address & ((1ul << 40) - 1)) / size;
    uint distance = index - it->own + it->width * it->height * it->depth;
    const int dx = clflow_along(&distance, it->width);
    const int dy = clflow_along(&distance, it->height);
    const int dz = clflow_along(&distance, it->depth);
    local char* own = it->cells[parameter == CLFLOW_ANY ? (int)(address >> 40) - 1 : parameter];
    return own + size * (dx + it->patch_width * (dy + it->patch_height * dz));
}
