//! Runs single PTX instructions on edge cases and random values, and compares the results with
//! those of an H200.
//!
//! Each line of `scalars.txt` and `matrices.txt` holds a digest of the results and a PTX pattern. In
//! a pattern, `(a|b)` expands to one form with `a` and one with `b`, and `/` stands for PTX's own
//! `|`.
//!
//! On failure, a test prints the lines that differ, with the digests that it computed. Copy those
//! into the file only if they come from a real GPU. To see which values differ, run the test on
//! each driver with `INSTRUCTION_VALUES` set to a file name, and compare the two files.

mod matrices;
mod recording;
mod scalars;
