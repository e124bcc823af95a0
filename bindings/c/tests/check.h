// What the C tests share. A failed check ends the program.
#ifndef CHECK_H
#define CHECK_H

#include <clflow.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define OK(call) EXPECT((call) == CLFLOW_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(clflow_last_error(), words) != NULL)
#define REFUSED(call, words) FAILS(call, CLFLOW_REFUSED, words)
#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const KERNELS =
    "typedef struct { int times, plus; } Line;\n"
    "kernel void add(global int* x, int k) { x[get_global_id(0)] += k; }\n"
    "kernel void negate_unless(global int* x, global const int* veto) { if (!veto) x[0] = -x[0]; }\n"
    "kernel void line(global const int* x, global int* y, Line line) {\n"
    "    y[get_global_id(0)] = x[get_global_id(0)] * line.times + line.plus;\n"
    "}\n"
    "kernel void mirror(global int* x, local int* shared) {\n"
    "    shared[get_local_id(0)] = x[get_global_id(0)];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    x[get_global_id(0)] = shared[get_local_size(0) - 1 - get_local_id(0)];\n"
    "}\n";

static inline void expect(bool holds, const char *text, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, text, clflow_last_error());
        exit(EXIT_FAILURE);
    }
}

// A graph with the kernels above, and an output `x` of four ints.
static inline clflow_graph *new_graph(void) {
    clflow_graph *graph = NULL;
    OK(clflow_graph_new(NULL, &graph));
    OK(clflow_graph_program(graph, "main", KERNELS, NULL));
    OK(clflow_graph_buffer(graph, "x", "int", clflow_exprs("4"), CLFLOW_OUTPUT));
    return graph;
}

static inline clflow_status add(clflow_graph *graph, const char *buffer, const char *size, clflow_arg amount) {
    const clflow_arg args[] = {clflow_buffer(buffer), amount};
    const clflow_launch launch = {
        .program = "main", .kernel = "add", .global = clflow_exprs(size), .args = args, .arg_count = COUNT(args)};
    return clflow_graph_kernel(graph, &launch);
}

// Frees the graph and the runtime at once, so every test shows that a pipeline outlives them.
static inline clflow_status compile_with(const clflow_options *options, clflow_graph *graph,
                                         clflow_pipeline **pipeline) {
    clflow_runtime *runtime = NULL;
    OK(clflow_runtime_new(options, &runtime));
    const clflow_status status = clflow_compile(runtime, graph, pipeline);
    OK(clflow_runtime_free(runtime));
    OK(clflow_graph_free(graph));
    return status;
}

static inline clflow_pipeline *compile(clflow_graph *graph) {
    clflow_pipeline *pipeline = NULL;
    OK(compile_with(NULL, graph, &pipeline));
    return pipeline;
}

static inline bool holds(clflow_pipeline *pipeline, const char *buffer, int a, int b, int c, int d) {
    const int expected[] = {a, b, c, d};
    int found[4] = {0};
    size_t size = 0;
    OK(clflow_pipeline_get(pipeline, buffer, found, sizeof found, &size));
    return size == sizeof found && memcmp(found, expected, size) == 0;
}

static inline void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (file == NULL) abort();
    EXPECT(fputs(text, file) >= 0);
    EXPECT(fclose(file) == 0);
}

#endif
