// Every mistake gives a status and a message, and leaves the library working.

#include <pthread.h>

#include "check.h"

static void bad_handles_are_errors(void) {
    clflow_graph *graph = new_graph();
    clflow_pipeline *pipeline = NULL;
    int local = 0;
    FAILS(clflow_graph_end(NULL), CLFLOW_BAD_HANDLE, "the graph handle is null");
    FAILS(clflow_pipeline_free(NULL), CLFLOW_BAD_HANDLE, "the pipeline handle is null");
    FAILS(clflow_loader_set(NULL, "n", "1"), CLFLOW_BAD_HANDLE, "the loader handle is null");
    FAILS(clflow_compile(NULL, graph, &pipeline), CLFLOW_BAD_HANDLE, "the runtime handle is null");
    FAILS(clflow_pipeline_run((clflow_pipeline *)graph, NULL), CLFLOW_BAD_HANDLE, "is that of a graph");
    FAILS(clflow_runtime_free((clflow_runtime *)graph), CLFLOW_BAD_HANDLE, "is that of a graph");
    FAILS(clflow_graph_end((clflow_graph *)&local), CLFLOW_BAD_HANDLE, "did not come from clflow");

    pipeline = compile(graph);
    OK(clflow_pipeline_free(pipeline));
    clflow_graph *later = new_graph();
    FAILS(clflow_graph_param_int(graph, "k", 1), CLFLOW_BAD_HANDLE, "has been freed");
    FAILS(clflow_graph_free(graph), CLFLOW_BAD_HANDLE, "has been freed");
    FAILS(clflow_pipeline_run(pipeline, NULL), CLFLOW_BAD_HANDLE, "has been freed");
    FAILS(clflow_pipeline_cancel(pipeline), CLFLOW_BAD_HANDLE, "has been freed");
    OK(clflow_graph_free(later));
}

static void bad_arguments_are_refused(void) {
    clflow_graph *graph = new_graph();
    const clflow_dims one = clflow_exprs("1");
    const clflow_arg zeros = {0};
    REFUSED(clflow_graph_new(NULL, NULL), "`graph` is null");
    REFUSED(clflow_graph_program(graph, "other", NULL, NULL), "`source` is null");
    REFUSED(clflow_graph_buffer(graph, "\xff", "int", one, 0), "`name` is not UTF-8");
    REFUSED(clflow_graph_buffer(graph, "y", "flaot", one, 0), "did you mean `float`");
    REFUSED(clflow_graph_buffer(graph, "y", "int", one, 8), "roles");
    REFUSED(clflow_graph_buffer(graph, "y", "int", clflow_numbers(NULL, 2), 0), "`numbers` is null");
    REFUSED(clflow_graph_buffer(graph, "y", "int", clflow_exprs("2 *"), 0), "expected a number");
    REFUSED(clflow_graph_buffer(graph, "y", "int", clflow_exprs("m"), 0), "`m`");
    REFUSED(clflow_graph_data(graph, "x", "", SIZE_MAX), "cannot have");
    REFUSED(clflow_graph_kernel(graph, NULL), "`launch` is null");
    REFUSED(clflow_graph_kernel(graph, &(clflow_launch){.program = "mian"}), "no `mian`");
    REFUSED(add(graph, "xx", "4", clflow_int(1)), "kernel `add`: `args[0]`");
    REFUSED(add(graph, "x", "4", zeros), "was not made by");
    REFUSED(add(graph, "x", "4", clflow_range(clflow_int(1), 0, 1)), "only a buffer");
    REFUSED(clflow_graph_fill(graph, clflow_int(1), clflow_int(1)), "must be a buffer");
    REFUSED(clflow_graph_repeat(graph, NULL, clflow_buffer("x")), "must be a number");
    REFUSED(clflow_graph_host(graph, "f", NULL, NULL, NULL, 0), "`function` is null");
    REFUSED(clflow_node_name(graph, "first"), "no node");

    clflow_pipeline *pipeline = (clflow_pipeline *)graph;
    REFUSED(compile_with(NULL, graph, &pipeline), "a call on the graph failed: `source` is null");
    EXPECT(pipeline == NULL);

    clflow_runtime *runtime = NULL;
    REFUSED(clflow_runtime_new(&(clflow_options){.devices = "fastest"}, &runtime), "`fastest`");
}

static void a_bad_graph_does_not_compile(void) {
    clflow_pipeline *pipeline = NULL;
    clflow_graph *graph = new_graph();
    OK(clflow_graph_repeat(graph, NULL, clflow_int(2)));
    REFUSED(compile_with(NULL, graph, &pipeline), "repeat");

    graph = new_graph();
    OK(add(graph, "x", "4", clflow_float(0.5)));
    REFUSED(compile_with(NULL, graph, &pipeline), "0.5");

    graph = new_graph();
    OK(clflow_graph_program(graph, "broken", "kernel void k() { misspelt(); }", NULL));
    OK(clflow_graph_kernel(graph, &(clflow_launch){.program = "broken", .kernel = "k", .global = clflow_exprs("1")}));
    REFUSED(compile_with(NULL, graph, &pipeline), "misspelt");

    REFUSED(clflow_graph_load("absent.toml", &graph), "absent.toml");
    write_file("bad.toml", "nodes = [{ host = \"unregistered\" }]\n");
    REFUSED(clflow_graph_load("bad.toml", &graph), "bad.toml:1");
}

static void bad_data_is_refused_and_nothing_is_overwritten(void) {
    clflow_graph *graph = new_graph();
    OK(clflow_graph_buffer(graph, "given", "int", clflow_exprs("4"), CLFLOW_INPUT));
    OK(clflow_graph_copy(graph, clflow_read("given"), "x", 0));
    clflow_pipeline *pipeline = compile(graph);
    int data[] = {1, 2, 3, 4};
    REFUSED(clflow_pipeline_run(pipeline, NULL), "`given` has not been given contents");
    REFUSED(clflow_pipeline_set(pipeline, "gvien", data, sizeof data), "did you mean `given`");
    REFUSED(clflow_pipeline_set(pipeline, "given", data, 3 * sizeof *data), "`given`");
    REFUSED(clflow_pipeline_set(pipeline, "given", NULL, sizeof data), "`data` is null");
    REFUSED(clflow_pipeline_set_mem(pipeline, "given", NULL), "null");
    REFUSED(clflow_pipeline_set_int(pipeline, "k", 1), "`k`");
    OK(clflow_pipeline_set(pipeline, "given", data, sizeof data));
    OK(clflow_pipeline_run(pipeline, NULL));

    size_t size = 0;
    data[0] = -1;
    REFUSED(clflow_pipeline_get(pipeline, "x", data, 8, &size), "16 bytes in `x`, but room for 8");
    EXPECT(size == 16 && data[0] == -1);
    REFUSED(clflow_pipeline_get(pipeline, "x", NULL, 16, NULL), "is null");
    REFUSED(clflow_pipeline_get(pipeline, "given", data, sizeof data, NULL), "output");
    REFUSED(clflow_pipeline_report(pipeline, "report.html"), "`profile`");
    EXPECT(holds(pipeline, "x", 1, 2, 3, 4));
    OK(clflow_pipeline_free(pipeline));
}

static void an_earlier_message_can_still_be_read(void) {
    const char *early = clflow_last_error();
    char name[5000] = "";
    memset(name, 'x', sizeof name - 1);
    EXPECT(clflow_fail("short") != 0 && strcmp(early, "short") == 0);
    EXPECT(clflow_fail(name) != 0 && strcmp(clflow_last_error(), name) == 0 && strcmp(early, "short") == 0);
}

typedef enum { EXPLAIN, RETURN_SEVEN, REENTER, CANCEL, SUCCEED } Deed;

typedef struct {
    Deed deed;
    clflow_pipeline *pipeline;
    clflow_ending follower;
} Script;

static int act(const clflow_view *args, size_t count, void *user) {
    const Script *script = user;
    EXPECT(count == 1 && args[0].writable);
    switch (script->deed) {
    case EXPLAIN:
        return clflow_fail("no peak");
    case RETURN_SEVEN:
        return 7;
    case REENTER:
        FAILS(clflow_pipeline_free(script->pipeline), CLFLOW_BUSY, "in another call");
        return (int)clflow_pipeline_run(script->pipeline, NULL);
    case CANCEL:
        return (int)clflow_pipeline_cancel(script->pipeline);
    default:
        return 0;
    }
}

static void note_ending(const char *node, clflow_ending ending, void *user) {
    EXPECT(strcmp(node, "follower") == 0);
    ((Script *)user)->follower = ending;
}

static clflow_status perform(Script *script, Deed deed) {
    script->deed = deed;
    return clflow_pipeline_run(script->pipeline, NULL);
}

static void a_host_function_can_fail_or_cancel_a_run(void) {
    Script script = {0};
    clflow_graph *graph = new_graph();
    const clflow_arg x = clflow_write("x");
    OK(clflow_graph_fill(graph, clflow_buffer("x"), clflow_int(0)));
    OK(clflow_graph_host(graph, "act", act, &script, &x, 1));
    OK(add(graph, "x", "4", clflow_int(1)));
    OK(clflow_node_name(graph, "follower"));
    OK(clflow_node_on_complete(graph, note_ending, &script));
    script.pipeline = compile(graph);

    int data[4] = {0};
    FAILS(perform(&script, EXPLAIN), CLFLOW_FAILED, "`act` failed: no peak");
    EXPECT(script.follower == CLFLOW_NODE_SKIPPED);
    FAILS(clflow_pipeline_get(script.pipeline, "x", data, sizeof data, NULL), CLFLOW_FAILED, "incomplete");
    FAILS(perform(&script, RETURN_SEVEN), CLFLOW_FAILED, "`act` failed: it returned 7");
    FAILS(perform(&script, REENTER), CLFLOW_FAILED, "in another call");
    FAILS(perform(&script, CANCEL), CLFLOW_CANCELLED, "cancelled");
    EXPECT(script.follower == CLFLOW_NODE_CANCELLED);
    OK(perform(&script, SUCCEED));
    EXPECT(script.follower == CLFLOW_NODE_DONE && holds(script.pipeline, "x", 1, 1, 1, 1));
    OK(clflow_pipeline_free(script.pipeline));
}

static void *run_until_freed(void *pipeline) {
    clflow_status status = CLFLOW_OK;
    EXPECT(strcmp(clflow_last_error(), "") == 0);
    while (status == CLFLOW_OK || status == CLFLOW_BUSY) status = clflow_pipeline_run(pipeline, NULL);
    FAILS(status, CLFLOW_BAD_HANDLE, "has been freed");
    return NULL;
}

static void a_pipeline_can_be_freed_while_threads_use_it(void) {
    for (int round = 0; round < 10; round++) {
        clflow_pipeline *pipeline = compile(new_graph());
        pthread_t threads[2];
        for (size_t i = 0; i < COUNT(threads); i++) {
            EXPECT(pthread_create(&threads[i], NULL, run_until_freed, pipeline) == 0);
        }
        clflow_status status = CLFLOW_BUSY;
        while (status == CLFLOW_BUSY) status = clflow_pipeline_free(pipeline);
        OK(status);
        for (size_t i = 0; i < COUNT(threads); i++) EXPECT(pthread_join(threads[i], NULL) == 0);
    }
}

int main(void) {
    an_earlier_message_can_still_be_read();
    bad_handles_are_errors();
    bad_arguments_are_refused();
    a_bad_graph_does_not_compile();
    bad_data_is_refused_and_nothing_is_overwritten();
    a_host_function_can_fail_or_cancel_a_run();
    a_pipeline_can_be_freed_while_threads_use_it();
    return EXIT_SUCCESS;
}
