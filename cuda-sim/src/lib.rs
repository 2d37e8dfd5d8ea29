//! A simulated CUDA driver that runs programs on the CPU and reports their races.

mod ptx;
