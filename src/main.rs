//! The `clflow` command. Its code is in the library, so that the Python package can bring it too.

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has been started yet.
    unsafe { clflow::opencl::use_preloaded_library() };
    clflow::command::main(std::env::args_os().collect()).into()
}
