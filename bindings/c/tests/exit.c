// Runs a graph so many times, and exits with nothing freed. A second run starts a build in the background.

#define _POSIX_C_SOURCE 199309L
#include <time.h>

#include "check.h"

int main(int count, char **words) {
    EXPECT(count == 2);
    const int runs = atoi(words[1]);
    clflow_graph *graph = new_graph();
    OK(clflow_graph_fill(graph, clflow_buffer("x"), clflow_int(0)));
    for (int stage = 0; stage < 3; stage++) OK(add(graph, "x", "4", clflow_int(1)));
    clflow_pipeline *pipeline = compile(graph);
    for (int run = 0; run < runs; run++) OK(clflow_pipeline_run(pipeline, NULL));
    EXPECT(holds(pipeline, "x", 3, 3, 3, 3));
    // By then the compiler has registered exit handlers of its own.
    nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
    return EXIT_SUCCESS;
}
