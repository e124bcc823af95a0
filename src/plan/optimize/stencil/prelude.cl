
#define CLFLOW_MOST_PARAMETERS 32

// A work item of a stencil, whose fields are in local or private memory. Its kernel is given made-up addresses for
// those, which say only which parameter an access is through, and at which index.
typedef struct {
    clflow_item item;
    // For each parameter that is a field, the first channel of the work item's own cell. A patch has a whole
    // array for each channel.
    local char* local_cells[CLFLOW_MOST_PARAMETERS];
    private char* private_cells[CLFLOW_MOST_PARAMETERS];
    // How many channels each has, and whether its buffer has those of a cell side by side.
    int channels[CLFLOW_MOST_PARAMETERS], are_interleaved[CLFLOW_MOST_PARAMETERS];
    // The index of that cell in the grid.
    int own;
    // How far the cell really is from the one that the kernel is told of. In the interior, that is one fixed cell.
    long moved_x, moved_y, moved_z;
    // The extents of the grid, and of a patch.
    int width, height, depth, patch_width, patch_height, patch_depth;
} clflow_stencil_item;

#define CLFLOW_FIELD(parameter) ((global void*)((ulong)((parameter) + 1) << 40))
// Undoes that, for a pointer that may have been moved either way.
#define CLFLOW_PARAMETER(pointer) ((int)(((ulong)pointer + (1ul << 39)) >> 40) - 1)
#define CLFLOW_OWN ((const clflow_stencil_item*)clflow_it)
#define CLFLOW_CELL(space, type, parameter, element) (*(space type*)(CLFLOW_OWN->space##_cells[parameter] \
    + clflow_bytes_to(CLFLOW_OWN, parameter, sizeof(type), (ulong)&element)))
#define CLFLOW_COORDINATE(type, value, x, y, z) \
    ((type)((ulong)value + clflow_moved(CLFLOW_OWN, x, y, z)))

CLFLOW_INLINE ulong clflow_moved(const clflow_stencil_item* it, ulong slope_x, ulong slope_y, ulong slope_z) {
    return slope_x * it->moved_x + slope_y * it->moved_y + slope_z * it->moved_z;
}

// Takes the shortest way along one axis out of `*distance`, which stays positive.
CLFLOW_INLINE int clflow_along(uint* distance, uint extent) {
    const uint rounded = *distance + extent / 2;
    *distance = rounded / extent;
    return (int)(rounded % extent) - (int)(extent / 2);
}

// The bytes from the work item's own cell to the one with a made-up address.
CLFLOW_INLINE int clflow_bytes_to(const clflow_stencil_item* it, int parameter, int size, ulong address) {
    const uint index = (address & ((1ul << 40) - 1)) / size;
    const uint cells = it->width * it->height * it->depth, channels = it->channels[parameter];
    const uint channel = channels == 1 ? 0 : it->are_interleaved[parameter] ? index % channels : index / cells;
    const uint cell = it->are_interleaved[parameter] ? index / channels : index - channel * cells;
    uint distance = cell - it->own + cells;
    const int dx = clflow_along(&distance, it->width);
    const int dy = clflow_along(&distance, it->height);
    const int dz = clflow_along(&distance, it->depth);
    return size * (dx + it->patch_width * (dy + it->patch_height * (dz + it->patch_depth * (int)channel)));
}
