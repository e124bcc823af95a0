// Builds a graph of two kernels and a host function, and runs it on inputs of two sizes.
//   cc energy.c $(pkg-config --cflags --libs clflow)

#include <clflow.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const SOURCE =
    "kernel void scale(global const float* x, global float* t, float gain) {\n"
    "    t[get_global_id(0)] = gain * x[get_global_id(0)];\n"
    "}\n"
    "kernel void square(global const float* t, global float* y) {\n"
    "    y[get_global_id(0)] = t[get_global_id(0)] * t[get_global_id(0)];\n"
    "}\n";

static void check(clflow_status status) {
    if (status != CLFLOW_OK) {
        fprintf(stderr, "error: %s\n", clflow_last_error());
        exit(EXIT_FAILURE);
    }
}

static int add_up(const clflow_view *args, size_t count, void *user) {
    (void)count;
    (void)user;
    const float *y = args[0].data;
    double *total = args[1].data;
    *total = 0;
    for (size_t i = 0; i < args[0].count; i++) *total += y[i];
    return 0;
}

// A graph remembers a call that failed, so clflow_compile reports any mistake here.
static clflow_graph *declare(void) {
    clflow_graph *graph;
    check(clflow_graph_new("energy", &graph));
    clflow_graph_program(graph, "main", SOURCE, NULL);
    clflow_graph_param_float(graph, "gain", 2.0);

    const clflow_dims n = clflow_exprs("n");
    clflow_graph_buffer(graph, "x", "float", n, CLFLOW_INPUT);
    clflow_graph_buffer(graph, "t", "float", n, 0);
    clflow_graph_buffer(graph, "y", "float", n, 0);
    clflow_graph_buffer(graph, "total", "double", clflow_exprs("1"), CLFLOW_OUTPUT);

    const clflow_arg scale[] = {clflow_buffer("x"), clflow_buffer("t"), clflow_expr("gain")};
    clflow_graph_kernel(
        graph, &(clflow_launch){.program = "main", .kernel = "scale", .global = n, .args = scale, .arg_count = 3});
    const clflow_arg square[] = {clflow_buffer("t"), clflow_buffer("y")};
    clflow_graph_kernel(
        graph, &(clflow_launch){.program = "main", .kernel = "square", .global = n, .args = square, .arg_count = 2});
    const clflow_arg sum[] = {clflow_read("y"), clflow_overwrite("total")};
    clflow_graph_host(graph, "add_up", add_up, NULL, sum, 2);
    return graph;
}

static void print_total(clflow_pipeline *pipeline) {
    double total;
    check(clflow_pipeline_get(pipeline, "total", &total, sizeof total, NULL));
    printf("%g\n", total);
}

int main(void) {
    clflow_graph *graph = declare();
    clflow_runtime *runtime;
    clflow_pipeline *pipeline;
    check(clflow_runtime_new(NULL, &runtime));
    check(clflow_compile(runtime, graph, &pipeline));

    const float few[] = {1, 2, 3};
    check(clflow_pipeline_set(pipeline, "x", few, sizeof few));
    check(clflow_pipeline_run(pipeline, NULL));
    print_total(pipeline);  // 56

    check(clflow_pipeline_set_float(pipeline, "gain", 3.0));
    check(clflow_pipeline_update(pipeline, NULL));
    print_total(pipeline);  // 126

    const float more[] = {1, 1, 1, 1, 1};
    check(clflow_pipeline_set(pipeline, "x", more, sizeof more));
    check(clflow_pipeline_run(pipeline, NULL));
    print_total(pipeline);  // 45

    check(clflow_pipeline_free(pipeline));
    check(clflow_runtime_free(runtime));
    check(clflow_graph_free(graph));
    return EXIT_SUCCESS;
}
