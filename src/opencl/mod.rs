//! A safe layer over OpenCL.
