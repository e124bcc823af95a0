// An OpenCL program with a context and a buffer of its own hands one step to a graph file.
//   c++ smooth.cpp $(pkg-config --cflags --libs clflow OpenCL) && ./a.out smooth.toml

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clflow.h>

#include <array>
#include <atomic>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace {

void check(clflow_status status) {
    if (status != CLFLOW_OK) throw std::runtime_error(clflow_last_error());
}

void check_cl(cl_int code) {
    if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

template <typename Handle, typename Release>
auto own(Handle handle, Release release) {
    return std::unique_ptr<std::remove_pointer_t<Handle>, Release>(handle, release);
}

// Calls a function whose last parameter receives a handle, and owns that.
template <typename Object, typename Make, typename... Args>
auto make(clflow_status (*release)(Object *), Make function, Args... args) {
    Object *object = nullptr;
    check(function(args..., &object));
    return own(object, release);
}

void smooth(const char *path, cl_context context, cl_mem signal) {
    std::atomic<int> rounds{0};
    const auto progress = [](const char *, clflow_ending ending, void *user) noexcept {
        if (ending == CLFLOW_NODE_DONE) ++*static_cast<std::atomic<int> *>(user);
    };
    const auto loader = make(clflow_loader_free, clflow_loader_new);
    check(clflow_loader_callback(loader.get(), "progress", progress, &rounds));
    const auto graph = make(clflow_graph_free, clflow_loader_open, loader.get(), path);

    clflow_options options{};
    options.context = context;
    const auto runtime = make(clflow_runtime_free, clflow_runtime_new, &options);
    const auto pipeline = make(clflow_pipeline_free, clflow_compile, runtime.get(), graph.get());

    check(clflow_pipeline_set_mem(pipeline.get(), "u", signal));
    check(clflow_pipeline_run(pipeline.get(), nullptr));
    check(clflow_pipeline_get_mem(pipeline.get(), "u", signal));
    std::cout << rounds << " rounds:";
}

}  // namespace

int main(int argc, char **argv) try {
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    cl_int code = CL_SUCCESS;
    check_cl(clGetPlatformIDs(1, &platform, nullptr));
    check_cl(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    const auto context = own(clCreateContext(nullptr, 1, &device, nullptr, nullptr, &code), clReleaseContext);
    check_cl(code);
    const auto queue = own(clCreateCommandQueue(context.get(), device, 0, &code), clReleaseCommandQueue);
    check_cl(code);
    std::array<float, 7> values{0, 0, 0, 16, 0, 0, 0};
    const auto signal = own(clCreateBuffer(context.get(), CL_MEM_COPY_HOST_PTR, sizeof values, values.data(), &code),
                            clReleaseMemObject);
    check_cl(code);

    smooth(argc > 1 ? argv[1] : "smooth.toml", context.get(), signal.get());

    check_cl(
        clEnqueueReadBuffer(queue.get(), signal.get(), CL_TRUE, 0, sizeof values, values.data(), 0, nullptr, nullptr));
    for (const float value : values) std::cout << ' ' << value;
    std::cout << '\n';  // 2 rounds: 0 1 4 6 4 1 0
    return 0;
} catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
