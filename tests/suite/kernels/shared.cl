// What every generated program starts with.
#ifndef FLT_EPSILON
#error the compiler defines this
#endif
#if __OPENCL_C_VERSION__ >= 200
#define GOLDEN (0x9e3779b9u)
#else
#define GOLDEN 0x9e3779b9u
#endif

#define SPREAD(x, n) (((x) << (n)) ^ ((x) >> 17))
#define JOIN(a, b) a##b
#define TWICE(statement) do { statement; statement; } while (0)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define LOCAL_INDEX (get_local_id(1) * get_local_size(0) + get_local_id(0))
#define GROUP_ITEMS (get_local_size(0) * get_local_size(1))

enum { SMALL = 3, LARGE = 1 << 20, MOST_ITEMS = 256 };
// A field and a constant share a name.
typedef struct { uint SMALL; ushort parts[2]; float weight; } Record;
constant uint PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19};

uint stir(uint x) { x ^= x >> 15; x *= GOLDEN; return x ^ x >> 13; }
__attribute__((noinline)) uint apart(uint x) { return x * 33 + SMALL; }
uint own_id(void) { return get_global_id(0) + 131 * get_global_id(1); }
static uint salted(uint x) { return stir(x) + own_id(); }
void fill_in(Record* record, uint x) { record->SMALL += x; record->parts[x & 1] ^= (ushort)x; }
uint weigh(Record record) { return record.SMALL + record.parts[0] + 3 * record.parts[1] + as_uint(record.weight); }
// Keeps floats finite, since drivers need not agree with themselves on a NaN's bits.
float tame(float x) { return fmin(fmax(x, -1000.0f), 1000.0f); }

uint exchange(local uint* tile, uint value, uint step) {
    tile[LOCAL_INDEX] = value;
    SYNC;
    value = tile[(LOCAL_INDEX + step) % GROUP_ITEMS];
    SYNC;
    return value;
}
