// Each kind of node, argument and data gives the right values.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "check.h"

static void kernels_take_structs_local_memory_and_offsets(void) {
    clflow_graph *graph = new_graph();
    const size_t four = 4;
    const int start[] = {1, 2, 3, 4};
    const int times_plus[] = {10, 5};
    OK(clflow_graph_buffer(graph, "start", "u32", clflow_numbers(&four, 1), 0));
    OK(clflow_graph_data(graph, "start", start, sizeof start));

    const clflow_arg line[] = {
        clflow_cast(clflow_read("start")), clflow_overwrite("x"), clflow_bytes(times_plus, sizeof times_plus)};
    clflow_launch launch = {
        .program = "main", .kernel = "line", .global = clflow_numbers(&four, 1), .args = line, .arg_count = 3};
    OK(clflow_graph_kernel(graph, &launch));
    OK(clflow_node_device(graph, "0"));

    const clflow_arg mirror[] = {clflow_read_write("x"), clflow_local(2 * sizeof(int))};
    launch.kernel = "mirror";
    launch.global = launch.local = launch.offset = clflow_exprs("2");
    launch.args = mirror;
    launch.arg_count = COUNT(mirror);
    OK(clflow_graph_kernel(graph, &launch));

    const clflow_arg unless[] = {clflow_buffer("x"), clflow_null()};
    OK(clflow_graph_kernel(graph, &(clflow_launch){
        .program = "main", .kernel = "negate_unless", .global = clflow_exprs("1"), .args = unless, .arg_count = 2}));

    clflow_pipeline *pipeline = compile(graph);
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "x", -15, 25, 45, 35));
    int seen[4] = {0};
    OK(clflow_pipeline_inspect(pipeline, "start", seen, sizeof seen, NULL));
    EXPECT(memcmp(seen, start, sizeof start) == 0);
    OK(clflow_pipeline_free(pipeline));
}

static void loops_and_branches_follow_params_and_buffers(void) {
    clflow_graph *graph = new_graph();
    OK(clflow_graph_buffer(graph, "left", "int", clflow_exprs("1"), 0));
    OK(clflow_graph_buffer(graph, "other", "int", clflow_exprs("4"), CLFLOW_OUTPUT));
    OK(clflow_graph_param_int(graph, "rounds", 4));
    OK(clflow_graph_fill(graph, clflow_buffer("x"), clflow_int(0)));
    OK(clflow_graph_fill(graph, clflow_buffer("other"), clflow_int(9)));
    OK(clflow_graph_fill(graph, clflow_buffer("left"), clflow_int(3)));

    OK(clflow_graph_repeat(graph, "i", clflow_expr("rounds")));
    OK(add(graph, "x", "1", clflow_expr("pow(2, i)")));
    OK(clflow_graph_end(graph));

    OK(clflow_graph_while(graph, "i", "left", clflow_int(10)));
    OK(add(graph, "left", "1", clflow_int(-1)));
    OK(clflow_graph_fill(graph, clflow_range(clflow_buffer("x"), 1, 2), clflow_expr("i")));
    OK(clflow_graph_end(graph));

    OK(clflow_graph_while(graph, "i", "i < 9 && value(x, 2) < 5", clflow_int(10)));
    OK(clflow_graph_fill(graph, clflow_range(clflow_buffer("x"), 2, 3), clflow_expr("2 * i")));
    OK(clflow_graph_end(graph));

    OK(clflow_graph_if(graph, "value(left) > 0"));
    OK(clflow_graph_fill(graph, clflow_buffer("x"), clflow_int(-1)));
    OK(clflow_graph_else(graph));
    OK(clflow_graph_copy(graph, clflow_range(clflow_buffer("other"), 0, 1), "x", 3));
    OK(clflow_graph_end(graph));
    OK(clflow_graph_swap(graph, "x", "other"));

    clflow_pipeline *pipeline = compile(graph);
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "other", 15, 2, 6, 9) && holds(pipeline, "x", 9, 9, 9, 9));
    OK(clflow_pipeline_set_int(pipeline, "rounds", 6));
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "other", 63, 2, 6, 9));
    OK(clflow_pipeline_free(pipeline));
}

// Fills its first argument with its second, and counts its calls.
static int spread(const clflow_view *args, size_t count, void *calls) {
    EXPECT(count == 2 && args[0].writable && args[0].element_size == sizeof(int) && args[1].data == NULL);
    EXPECT(args[1].real == (double)args[1].integer);
    for (size_t i = 0; i < args[0].count; i++) ((int *)args[0].data)[i] = (int)args[1].integer;
    ++*(int *)calls;
    return 0;
}

static void an_update_runs_only_what_changed(void) {
    clflow_graph *graph = new_graph();
    int calls[2] = {0, 0};
    const clflow_arg x[] = {clflow_overwrite("x"), clflow_float(7)};
    const clflow_arg y[] = {clflow_overwrite("y"), clflow_expr("k")};
    OK(clflow_graph_buffer(graph, "y", "int", clflow_exprs("2, 2"), CLFLOW_OUTPUT));
    OK(clflow_graph_param_int(graph, "k", 1));
    OK(clflow_graph_host(graph, "steady", spread, &calls[0], x, 2));
    OK(clflow_graph_host(graph, "changing", spread, &calls[1], y, 2));
    OK(clflow_node_uses(graph, "counter"));
    clflow_pipeline *pipeline = compile(graph);
    OK(clflow_pipeline_run(pipeline, NULL));
    OK(clflow_pipeline_set_int(pipeline, "k", 2));
    OK(clflow_pipeline_update(pipeline, NULL));
    EXPECT(calls[0] == 1 && calls[1] == 2);
    EXPECT(holds(pipeline, "x", 7, 7, 7, 7) && holds(pipeline, "y", 2, 2, 2, 2));
    OK(clflow_pipeline_free(pipeline));
}

static void sizes_follow_inputs(void) {
    clflow_graph *graph = new_graph();
    OK(clflow_graph_buffer(graph, "grid", "int", clflow_exprs("h, w"), CLFLOW_INPUT | CLFLOW_OUTPUT));
    OK(add(graph, "grid", "min(h * w, 100)", clflow_expr("w")));
    clflow_pipeline *pipeline = compile(graph);
    const int data[] = {1, 2, 3, 4};
    for (size_t width = 1; width <= 4; width *= 2) {
        const size_t given[] = {4 / width, width};
        const int w = (int)width;
        size_t shape[3] = {0};
        size_t axes = 0;
        size_t size = 0;
        clflow_stats stats = {0};
        OK(clflow_pipeline_set_shaped(pipeline, "grid", given, 2, data, sizeof data));
        OK(clflow_pipeline_run(pipeline, &stats));
        OK(clflow_pipeline_shape(pipeline, "grid", shape, COUNT(shape), &axes));
        OK(clflow_pipeline_get(pipeline, "grid", NULL, 0, &size));
        EXPECT(axes == 2 && memcmp(shape, given, sizeof given) == 0 && size == sizeof data);
        EXPECT(stats.launches == 1 && holds(pipeline, "grid", 1 + w, 2 + w, 3 + w, 4 + w));
    }
    OK(clflow_pipeline_free(pipeline));
}

static void a_file_takes_settings_data_and_functions_and_has_a_report(void) {
    write_file("given.bin", "abcd");
    write_file("spread.toml",
               "params.k = 1\n"
               "buffers.x = { type = \"i32\", shape = [4], output = true }\n"
               "buffers.text = { type = \"u8\", shape = [4], output = true }\n"
               "nodes = [{ host = \"spread\", args = [{ overwrite = \"x\" }, \"k\"] }]\n");
    clflow_loader *loader = NULL;
    clflow_graph *graph = NULL;
    clflow_pipeline *pipeline = NULL;
    int calls = 0;
    OK(clflow_loader_new(&loader));
    OK(clflow_loader_set(loader, "k", "2 * 21"));
    OK(clflow_loader_load(loader, "text", "given.bin"));
    OK(clflow_loader_host(loader, "spread", spread, &calls));
    OK(clflow_loader_open(loader, "spread.toml", &graph));
    OK(clflow_loader_free(loader));
    OK(clflow_graph_fill(graph, clflow_range(clflow_buffer("x"), 0, 1), clflow_expr("k + 1")));
    OK(compile_with(&(clflow_options){.threads = 1, .profile = true}, graph, &pipeline));
    OK(clflow_pipeline_run(pipeline, NULL));

    char text[1000] = "";
    OK(clflow_pipeline_get(pipeline, "text", text, sizeof text, NULL));
    EXPECT(calls == 1 && holds(pipeline, "x", 43, 42, 42, 42) && strcmp(text, "abcd") == 0);
    OK(clflow_pipeline_report(pipeline, "report.html"));
    FILE *report = fopen("report.html", "r");
    if (report == NULL) abort();
    EXPECT(fread(text, 1, sizeof text - 1, report) > 0 && strstr(text, "<title>spread.toml") != NULL);
    EXPECT(fclose(report) == 0);
    OK(clflow_pipeline_free(pipeline));
}

// Sets the second half of a buffer to a scalar.
static int fill_half(const clflow_turn *turn, void *user) {
    (void)user;
    EXPECT(turn->memory_count == 1 && turn->scalar_count == 1);
    const int value = (int)turn->scalars[0].integer;
    const size_t half = turn->lengths[0] / 2 * sizeof value;
    return clEnqueueFillBuffer(turn->queue, turn->memory[0], &value, sizeof value, half, half, 0, NULL, NULL);
}

static void other_opencl_code_takes_its_turn(void) {
    write_file("half.toml",
               "buffers.x = { type = \"i32\", shape = [4], output = true }\n"
               "nodes = [{ foreign = \"half\", args = [{ write = \"x\" }, 3] }]\n");
    clflow_loader *loader = NULL;
    clflow_graph *graph = NULL;
    OK(clflow_loader_new(&loader));
    OK(clflow_loader_foreign(loader, "half", fill_half, NULL));
    OK(clflow_loader_open(loader, "half.toml", &graph));
    OK(clflow_loader_free(loader));

    const clflow_arg args[] = {clflow_write("y"), clflow_int(5)};
    OK(clflow_graph_program(graph, "main", KERNELS, NULL));
    OK(clflow_graph_buffer(graph, "y", "int", clflow_exprs("4"), CLFLOW_OUTPUT));
    OK(add(graph, "y", "4", clflow_int(1)));
    OK(clflow_graph_foreign(graph, "half again", fill_half, NULL, args, COUNT(args)));
    OK(add(graph, "y", "4", clflow_int(10)));
    clflow_pipeline *pipeline = compile(graph);
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "x", 0, 0, 3, 3) && holds(pipeline, "y", 11, 11, 15, 15));
    OK(clflow_pipeline_free(pipeline));
}

static cl_mem buffer_of(cl_context context, int *data, size_t count) {
    cl_mem memory = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, count * sizeof *data, data, NULL);
    EXPECT(memory != NULL);
    return memory;
}

static void a_context_and_its_buffers_are_shared(void) {
    cl_platform_id platform = NULL;
    cl_device_id device = NULL;
    EXPECT(clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS);
    EXPECT(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == CL_SUCCESS);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_context stranger = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    int data[] = {1, 2, 3, 4};
    cl_mem whole = buffer_of(context, data, 4);
    cl_mem half = buffer_of(context, data, 2);
    cl_mem foreign = buffer_of(stranger, data, 4);

    clflow_graph *graph = new_graph();
    clflow_pipeline *pipeline = NULL;
    OK(clflow_graph_buffer(graph, "y", "int", clflow_exprs("n"), CLFLOW_INPUT | CLFLOW_OUTPUT));
    OK(add(graph, "y", "n", clflow_expr("10 * n")));
    OK(clflow_graph_buffer(graph, "count", "int", clflow_exprs("1"), 0));
    OK(clflow_graph_fill(graph, clflow_buffer("count"), clflow_expr("n / 2")));
    OK(clflow_graph_fill(graph, clflow_buffer("x"), clflow_int(0)));
    OK(add(graph, "x", "value(count)", clflow_expr("value(y)")));
    OK(clflow_graph_used(graph, "x", "value(count)"));
    OK(compile_with(&(clflow_options){.context = context}, graph, &pipeline));
    REFUSED(clflow_pipeline_set_mem(pipeline, "y", foreign), "cl_mem");
    REFUSED(clflow_pipeline_set_mem(pipeline, "x", half), "`x`");

    OK(clflow_pipeline_set_mem(pipeline, "y", whole));
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "y", 41, 42, 43, 44));
    REFUSED(clflow_pipeline_get_mem(pipeline, "y", half), "16 bytes");

    OK(clflow_pipeline_set_mem(pipeline, "y", half));
    OK(clflow_pipeline_run(pipeline, NULL));
    OK(clflow_pipeline_get_mem(pipeline, "y", whole));
    // Only the one row that is used.
    size_t size = 0;
    OK(clflow_pipeline_get(pipeline, "x", NULL, 0, &size));
    OK(clflow_pipeline_get_mem(pipeline, "x", whole));
    EXPECT(size == sizeof(int));
    OK(clflow_pipeline_free(pipeline));
    EXPECT(clEnqueueReadBuffer(queue, whole, CL_TRUE, 0, sizeof data, data, 0, NULL, NULL) == CL_SUCCESS);
    EXPECT(memcmp(data, (int[]){21, 22, 3, 4}, sizeof data) == 0);

    // The library has given back its references, and no more.
    cl_uint references = 0;
    EXPECT(clGetMemObjectInfo(half, CL_MEM_REFERENCE_COUNT, sizeof references, &references, NULL) == CL_SUCCESS);
    EXPECT(references == 1);
    clReleaseMemObject(foreign);
    clReleaseMemObject(half);
    clReleaseMemObject(whole);
    clReleaseCommandQueue(queue);
    clReleaseContext(stranger);
    clReleaseContext(context);
}

static void sizes_can_be_set_and_memory_may_be_closed_to_the_host(void) {
    cl_platform_id platform = NULL;
    cl_device_id device = NULL;
    EXPECT(clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS);
    EXPECT(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == CL_SUCCESS);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    int data[] = {1, 2, 3, 4};
    cl_mem closed = clCreateBuffer(context, CL_MEM_HOST_NO_ACCESS | CL_MEM_COPY_HOST_PTR, sizeof data, data, NULL);

    clflow_graph *graph = new_graph();
    clflow_pipeline *pipeline = NULL;
    OK(clflow_graph_size(graph, "part"));
    OK(clflow_graph_buffer(graph, "grid", "int", clflow_exprs("h, w"), CLFLOW_INPUT | CLFLOW_OUTPUT));
    OK(add(graph, "grid", "part", clflow_expr("10 * w")));
    OK(compile_with(&(clflow_options){.context = context}, graph, &pipeline));
    OK(clflow_pipeline_set_size(pipeline, "part", 3));
    OK(clflow_pipeline_set_size(pipeline, "h", 2));
    OK(clflow_pipeline_set_size(pipeline, "w", 2));
    REFUSED(clflow_pipeline_set(pipeline, "grid", data, 6), "elements of 4 bytes, but 6 bytes");
    OK(clflow_pipeline_set_mem(pipeline, "grid", closed));
    OK(clflow_pipeline_get_mem(pipeline, "grid", closed));
    OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "grid", 21, 22, 23, 4));
    OK(clflow_pipeline_free(pipeline));
    clReleaseMemObject(closed);
    clReleaseContext(context);
}

int main(void) {
    kernels_take_structs_local_memory_and_offsets();
    loops_and_branches_follow_params_and_buffers();
    an_update_runs_only_what_changed();
    sizes_follow_inputs();
    a_file_takes_settings_data_and_functions_and_has_a_report();
    other_opencl_code_takes_its_turn();
    a_context_and_its_buffers_are_shared();
    sizes_can_be_set_and_memory_may_be_closed_to_the_host();
    return EXIT_SUCCESS;
}
