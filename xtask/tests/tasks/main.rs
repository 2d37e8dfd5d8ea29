//! Each task as a program, in a small workspace that is made to pass it and to fail it.

mod chart;
mod doc;
mod layers;
mod notes;
mod package;
mod regen;
mod release;
mod semver;
mod stubs;
mod this_workspace;
mod workspace;
