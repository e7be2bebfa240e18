//! The file tools and the index, against real directories and real git.

mod approval;
mod editing;
mod encodings;
mod fixture;
mod globbing;
mod index;
mod media;
mod near_matches;
mod patching;
mod paths;
mod properties;
mod protected;
mod reading;
mod repositories;
mod searching;
mod secrets;
mod set_aside;
mod tree;
