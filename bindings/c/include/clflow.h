// clflow: a dataflow task-graph scheduler for OpenCL. The manual's page for this library is docs/c.md.
//
// - A function that can fail returns a clflow_status, and clflow_last_error() then says why.
// - A handle that is null, freed or of another kind is an error. Handles may be freed in any order.
// - Any other pointer must be valid for what it is said to point to. Text is UTF-8 and ends in a NUL.
//   Nothing is kept after a call but functions and their `user` pointers.
// - Any thread may use any handle, but a pipeline serves one call at a time.

#ifndef CLFLOW_H
#define CLFLOW_H

// Generated from the library's source by `make header`. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What cl_context, cl_command_queue and cl_mem point to, so that OpenCL's own headers are not needed.
struct _cl_context;
struct _cl_command_queue;
struct _cl_mem;

// A buffer that must be given contents before the first run.
#define CLFLOW_INPUT 1

// A buffer that can be read after a run.
#define CLFLOW_OUTPUT 2

// How a call ended.
typedef enum clflow_status {
    // It succeeded.
    CLFLOW_OK = 0,
    // A handle is null, freed or of another kind.
    CLFLOW_BAD_HANDLE = 1,
    // An argument, the graph, its data or the machine was refused. Nothing ran.
    CLFLOW_REFUSED = 2,
    // The pipeline is in another call, on another thread or around a host function.
    CLFLOW_BUSY = 3,
    // A node or the driver failed.
    CLFLOW_FAILED = 4,
    // The run was cancelled.
    CLFLOW_CANCELLED = 5,
    // clflow has a bug.
    CLFLOW_INTERNAL_ERROR = 6,
} clflow_status;

// How a node ended.
typedef enum clflow_ending {
    // It ran to its end.
    CLFLOW_NODE_DONE = 0,
    // It failed.
    CLFLOW_NODE_FAILED = 1,
    // It did not run: something that it needs failed, its branch was not taken, or an update had no need.
    CLFLOW_NODE_SKIPPED = 2,
    // It did not run, because the run was cancelled.
    CLFLOW_NODE_CANCELLED = 3,
} clflow_ending;

// Buffers, and the nodes that use them. Its result is what running the nodes in order would give.
//
// A graph remembers the first call on it that failed, and then does not compile. So it is enough to
// check clflow_compile.
typedef struct clflow_graph clflow_graph;

// The host functions, callbacks and settings that graph files are opened with.
typedef struct clflow_loader clflow_loader;

// A graph that is planned, built and allocated, to run any number of times. Buffers and params keep their
// contents from one run to the next.
typedef struct clflow_pipeline clflow_pipeline;

// The devices and threads that pipelines run on.
typedef struct clflow_runtime clflow_runtime;

// One argument of a node. Make it with the functions that return one; its fields are private. It points
// to the text or bytes that it was made of, and does not copy them.
typedef struct clflow_arg {
    uint32_t kind;
    uint32_t flags;
    const char* text;
    int64_t integer;
    double real;
    const void *bytes;
    size_t size;
    size_t start;
    size_t end;
} clflow_arg;

// A shape, or the size of a launch. Make it with clflow_numbers or clflow_exprs. All zeros is no size.
typedef struct clflow_dims {
    const size_t *numbers;
    size_t count;
    const char* expressions;
} clflow_dims;

// A launch of a kernel. Its sizes list the fastest-varying axis first, as OpenCL's do.
typedef struct clflow_launch {
    // The name that was given to clflow_graph_program.
    const char* program;
    // The kernel's name.
    const char* kernel;
    // The number of work items along one to three axes.
    struct clflow_dims global;
    // The size of a work-group. Leave it as zeros to have one chosen.
    struct clflow_dims local;
    // The global id of the first work item. Leave it as zeros for none.
    struct clflow_dims offset;
    // The kernel's arguments, in order.
    const struct clflow_arg *args;
    // How many there are.
    size_t arg_count;
} clflow_launch;

// One argument of a host function, which lasts for the call.
typedef struct clflow_view {
    // The elements that a buffer's access covers. Do not write them unless `writable`. Null for a scalar.
    void *data;
    // How many elements there are.
    size_t count;
    // The bytes in each.
    size_t element_size;
    // Whether the access writes.
    bool writable;
    // A scalar's value, cut to the nearest integer towards 0 that fits.
    int64_t integer;
    // A scalar's value.
    double real;
} clflow_view;

// A host function. It returns 0, or anything else to fail the run; see clflow_fail. It may be called on any
// thread, and beside other nodes. It must not throw or longjmp out.
typedef int (*clflow_host_function)(const struct clflow_view *args, size_t count, void *user);

// What your own OpenCL code is given when its turn on a device comes. It lasts for the call.
typedef struct clflow_turn {
    // An in-order cl_command_queue. Enqueue all of your work here, and do not wait for it.
    struct _cl_command_queue *queue;
    // The cl_mem of each buffer among the arguments, in order. It may have more bytes than the buffer.
    struct _cl_mem *const *memory;
    // How many elements each of those buffers has.
    const size_t *lengths;
    // How many buffers there are.
    size_t memory_count;
    // The arguments that are scalars, in order.
    const struct clflow_view *scalars;
    // How many of those there are.
    size_t scalar_count;
} clflow_turn;

// Enqueues OpenCL work, such as a library's. It is called, and fails, as a host function does.
typedef int (*clflow_foreign_function)(const struct clflow_turn *turn, void *user);

// Hears that a node has ended. It is called as a host function is.
typedef void (*clflow_callback)(const char *node, enum clflow_ending ending, void *user);

// The settings of a runtime. Zero is the default for each.
typedef struct clflow_options {
    // "gpu", "cpu", or indices such as "0,2". By default it uses every device.
    const char* devices;
    // A cl_context of yours, whose devices it uses. It takes a reference of its own. Outputs then stay on
    // their devices until they are read.
    struct _cl_context *context;
    // How many threads run host functions, the caller's included. By default there is one for each core.
    size_t threads;
    // The most bytes to use on each device. Data is evicted to the host as needed.
    uint64_t memory_limit;
    // Whether to time every step, for clflow_pipeline_report. This slows small kernels.
    bool profile;
} clflow_options;

// What a run did.
typedef struct clflow_stats {
    // How long it took.
    double seconds;
    // How many kernels it launched.
    uint64_t launches;
} clflow_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why the last call that failed on this thread did, or "". The thread's next failure may replace the text.
const char *clflow_last_error(void);

// Gives the reason that a function of yours fails, as in `return clflow_fail("no peak");`.
int clflow_fail(const char* reason);

// A buffer whose use is read from the kernel's text.
struct clflow_arg clflow_buffer(const char* name);

// A buffer that the node only reads.
struct clflow_arg clflow_read(const char* name);

// A buffer of which the node may change any element. The rest stay as they were.
struct clflow_arg clflow_write(const char* name);

// A buffer that the node reads and may change.
struct clflow_arg clflow_read_write(const char* name);

// A buffer of which the node replaces every element, unread.
struct clflow_arg clflow_overwrite(const char* name);

// The same use of only the elements from `start` up to `end`, counted flat.
struct clflow_arg clflow_range(struct clflow_arg buffer, size_t start, size_t end);

// The same buffer, for a kernel's parameter that points to another type. The bytes are passed as they are.
struct clflow_arg clflow_cast(struct clflow_arg buffer);

// An integer. It is converted to the parameter's type, and refused if it does not fit.
struct clflow_arg clflow_int(int64_t value);

// A floating-point number, likewise.
struct clflow_arg clflow_float(double value);

// An expression as in a graph file, such as "gain" or "2 * i + 1", over the params, shape names and loop
// counters that have been declared.
struct clflow_arg clflow_expr(const char* expression);

// A struct or a vector that a kernel takes by value.
struct clflow_arg clflow_bytes(const void *bytes, size_t size);

// So many bytes of local memory.
struct clflow_arg clflow_local(size_t size);

// A null pointer.
struct clflow_arg clflow_null(void);

// Sizes that are numbers, one for each axis.
struct clflow_dims clflow_numbers(const size_t *numbers, size_t count);

// Sizes that are expressions with commas between them, such as "h / 2, w, 3".
struct clflow_dims clflow_exprs(const char* expressions);

// Makes an empty graph. `name` is what reports call it, and may be null.
enum clflow_status clflow_graph_new(const char* name, struct clflow_graph **graph);

// Frees a graph. Its pipelines go on working.
enum clflow_status clflow_graph_free(struct clflow_graph *graph);

// Declares a program of OpenCL C. `options` are the compiler's, and may be null.
//
// Its kernels must stay within their buffers, and do only what their nodes declare.
enum clflow_status clflow_graph_program(struct clflow_graph *graph,
                                        const char* name,
                                        const char* source,
                                        const char* options);

// Declares a shape name that is no axis of an input. It gets its value from clflow_pipeline_set_size.
enum clflow_status clflow_graph_size(struct clflow_graph *graph, const char* name);

// Declares a buffer, which starts as zeros.
//
// `element` is a scalar type of OpenCL C or of a graph file, such as "float" or "u8", or a struct's fields,
// such as "{ pos: float3, id: uint }". `shape` is row-major. In an input's shape, an axis that is only a
// new name follows the data that each run is given. `roles` is 0, CLFLOW_INPUT, CLFLOW_OUTPUT or both.
enum clflow_status clflow_graph_buffer(struct clflow_graph *graph,
                                       const char* name,
                                       const char* element,
                                       struct clflow_dims shape,
                                       uint32_t roles);

// Gives a buffer its starting contents, which are copied. `size` is in bytes.
enum clflow_status clflow_graph_data(struct clflow_graph *graph,
                                     const char* buffer,
                                     const void *data,
                                     size_t size);

// Says how many rows of an output, along its first axis, count at the end of a run. Only those are read
// back. `rows` is an expression such as "value(count)".
enum clflow_status clflow_graph_used(struct clflow_graph *graph, const char* buffer, const char* rows);

// Declares a param that starts as an integer. Expressions can use it, and a pipeline can change it.
enum clflow_status clflow_graph_param_int(struct clflow_graph *graph, const char* name, int64_t value);

// Declares a param that starts as a floating-point number.
enum clflow_status clflow_graph_param_float(struct clflow_graph *graph, const char* name, double value);

// Adds a node that launches a kernel.
enum clflow_status clflow_graph_kernel(struct clflow_graph *graph, const struct clflow_launch *launch);

// Adds a node that calls `function` with a view of each of `args`, which are buffers and scalars.
//
// `user` must stay valid for as long as a pipeline of this graph may run.
enum clflow_status clflow_graph_host(struct clflow_graph *graph,
                                     const char* name,
                                     clflow_host_function function,
                                     void *user,
                                     const struct clflow_arg *args,
                                     size_t arg_count);

// As clflow_graph_host, for a function that enqueues OpenCL work of its own on the buffers in `args`.
enum clflow_status clflow_graph_foreign(struct clflow_graph *graph,
                                        const char* name,
                                        clflow_foreign_function function,
                                        void *user,
                                        const struct clflow_arg *args,
                                        size_t arg_count);

// Adds a node that sets a buffer, or a range of one, to a number or an expression.
enum clflow_status clflow_graph_fill(struct clflow_graph *graph,
                                     struct clflow_arg target,
                                     struct clflow_arg value);

// Adds a node that copies a buffer, or a range of one, into the buffer `to` from its element `at` on.
enum clflow_status clflow_graph_copy(struct clflow_graph *graph,
                                     struct clflow_arg from,
                                     const char* to,
                                     size_t at);

// Adds a node that exchanges the contents of two buffers of one size, without copying.
enum clflow_status clflow_graph_swap(struct clflow_graph *graph, const char* first, const char* second);

// Begins a loop of so many rounds, which holds the nodes up to its clflow_graph_end. Unless it is null,
// `counter` is the name by which their expressions know the round, from 0.
enum clflow_status clflow_graph_repeat(struct clflow_graph *graph,
                                       const char* counter,
                                       struct clflow_arg rounds);

// Begins a loop that goes on while `condition` holds. That is an expression such as "value(error) > 1e-6",
// or a buffer's name for its first element. More than `max_rounds` rounds fail the run.
enum clflow_status clflow_graph_while(struct clflow_graph *graph,
                                      const char* counter,
                                      const char* condition,
                                      struct clflow_arg max_rounds);

// Begins a branch, whose nodes run if `condition` holds as for clflow_graph_while.
enum clflow_status clflow_graph_if(struct clflow_graph *graph, const char* condition);

// Begins the second arm of the innermost branch.
enum clflow_status clflow_graph_else(struct clflow_graph *graph);

// Ends the innermost loop or branch.
enum clflow_status clflow_graph_end(struct clflow_graph *graph);

// Names the node that was added last, in errors, callbacks and reports.
enum clflow_status clflow_node_name(struct clflow_graph *graph, const char* name);

// Runs the node that was added last on a "gpu", a "cpu", or the device with an index such as "1".
enum clflow_status clflow_node_device(struct clflow_graph *graph, const char* device);

// Names something other than a buffer that the node which was added last uses, such as a log. Nodes that
// use the same thing run in the order declared.
enum clflow_status clflow_node_uses(struct clflow_graph *graph, const char* resource);

// Calls `callback` whenever the node that was added last ends, however it ends.
//
// `user` must stay valid for as long as a pipeline of this graph may run.
enum clflow_status clflow_node_on_complete(struct clflow_graph *graph, clflow_callback callback, void *user);

// Opens a graph file that needs no settings or functions of yours. Its programs are trusted as those of
// clflow_graph_program are.
enum clflow_status clflow_graph_load(const char* path, struct clflow_graph **graph);

// Makes a loader that has only the built-in functions.
enum clflow_status clflow_loader_new(struct clflow_loader **loader);

// Frees a loader. Its graphs go on working.
enum clflow_status clflow_loader_free(struct clflow_loader *loader);

// Overrides a param, or binds a shape name, as `--set` does. `value` is a number or arithmetic on numbers.
enum clflow_status clflow_loader_set(struct clflow_loader *loader, const char* name, const char* value);

// Takes a buffer's contents from a data file, as `--load` does.
enum clflow_status clflow_loader_load(struct clflow_loader *loader, const char* buffer, const char* path);

// Registers the function that `host = "name"` calls. `user` is as for clflow_graph_host.
enum clflow_status clflow_loader_host(struct clflow_loader *loader,
                                      const char* name,
                                      clflow_host_function function,
                                      void *user);

// Registers the function that `foreign = "name"` calls. `user` is as for clflow_graph_host.
enum clflow_status clflow_loader_foreign(struct clflow_loader *loader,
                                         const char* name,
                                         clflow_foreign_function function,
                                         void *user);

// Registers the callback that `on_complete = "name"` calls. `user` is as for clflow_graph_host.
enum clflow_status clflow_loader_callback(struct clflow_loader *loader,
                                          const char* name,
                                          clflow_callback callback,
                                          void *user);

// As clflow_graph_load, with the loader's functions and settings.
enum clflow_status clflow_loader_open(struct clflow_loader *loader,
                                      const char* path,
                                      struct clflow_graph **graph);

// Makes a runtime. `options` may be null. No driver is loaded until a graph needs a device.
enum clflow_status clflow_runtime_new(const struct clflow_options *options, struct clflow_runtime **runtime);

// Frees a runtime. Its pipelines go on working.
enum clflow_status clflow_runtime_free(struct clflow_runtime *runtime);

// Checks and plans a graph, builds its programs and allocates its buffers. Later changes to the graph do
// not affect the pipeline.
enum clflow_status clflow_compile(struct clflow_runtime *runtime,
                                  struct clflow_graph *graph,
                                  struct clflow_pipeline **pipeline);

// Frees a pipeline and its buffers, unless it is busy.
enum clflow_status clflow_pipeline_free(struct clflow_pipeline *pipeline);

// Replaces the contents of a buffer with a copy of `size` bytes. If its shape has one name, that follows.
enum clflow_status clflow_pipeline_set(struct clflow_pipeline *pipeline,
                                       const char* buffer,
                                       const void *data,
                                       size_t size);

// As clflow_pipeline_set, for data of a shape with so many axes.
enum clflow_status clflow_pipeline_set_shaped(struct clflow_pipeline *pipeline,
                                              const char* buffer,
                                              const size_t *shape,
                                              size_t axes,
                                              const void *data,
                                              size_t size);

// As clflow_pipeline_set, from all of a cl_mem of the runtime's context. The copy stays on the device.
//
// Your own commands on `memory` must be over. The copy is over when this returns.
enum clflow_status clflow_pipeline_set_mem(struct clflow_pipeline *pipeline,
                                           const char* buffer,
                                           struct _cl_mem *memory);

// Gives a shape name a value, for the runs from now on. This also tells clflow_pipeline_set and
// clflow_pipeline_set_mem the shape of an input that has several names.
enum clflow_status clflow_pipeline_set_size(struct clflow_pipeline *pipeline, const char* name, size_t value);

// Sets a param to an integer, for the runs from now on.
enum clflow_status clflow_pipeline_set_int(struct clflow_pipeline *pipeline,
                                           const char* param,
                                           int64_t value);

// Sets a param to a floating-point number, for the runs from now on.
enum clflow_status clflow_pipeline_set_float(struct clflow_pipeline *pipeline,
                                             const char* param,
                                             double value);

// Runs the graph and waits for it. `stats` may be null. After a failure the next run goes ahead.
enum clflow_status clflow_pipeline_run(struct clflow_pipeline *pipeline, struct clflow_stats *stats);

// As clflow_pipeline_run, but runs only the nodes that depend on what was set since the last run.
enum clflow_status clflow_pipeline_update(struct clflow_pipeline *pipeline, struct clflow_stats *stats);

// Cancels the run that is under way, if any. Another thread or a host function may call this, but a signal
// handler may not.
enum clflow_status clflow_pipeline_cancel(struct clflow_pipeline *pipeline);

// Copies an output to `data`, which has room for `capacity` bytes. Unless it is null, `size` gets the
// output's size in bytes. To learn only that, pass null and 0.
enum clflow_status clflow_pipeline_get(struct clflow_pipeline *pipeline,
                                       const char* buffer,
                                       void *data,
                                       size_t capacity,
                                       size_t *size);

// As clflow_pipeline_get, for any buffer. A temporary that the plan does not keep is computed again.
enum clflow_status clflow_pipeline_inspect(struct clflow_pipeline *pipeline,
                                           const char* buffer,
                                           void *data,
                                           size_t capacity,
                                           size_t *size);

// Copies an output to the start of a cl_mem of the runtime's context, as clflow_pipeline_set_mem does.
enum clflow_status clflow_pipeline_get_mem(struct clflow_pipeline *pipeline,
                                           const char* buffer,
                                           struct _cl_mem *memory);

// Copies the shape that a buffer has now to `shape`, which has room for `capacity` axes. Unless it is null,
// `axes` gets their number.
enum clflow_status clflow_pipeline_shape(struct clflow_pipeline *pipeline,
                                         const char* buffer,
                                         size_t *shape,
                                         size_t capacity,
                                         size_t *axes);

// Writes an HTML page about the runs since this was last called. The runtime must have `profile` set.
enum clflow_status clflow_pipeline_report(struct clflow_pipeline *pipeline, const char* path);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CLFLOW_H */
