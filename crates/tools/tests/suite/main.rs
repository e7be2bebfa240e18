//! The file tools and the index, against real directories and real git.

mod approval;
mod editing;
mod encodings;
mod fixture;
mod index;
mod near_matches;
mod paths;
mod properties;
mod protected;
mod reading;
mod repositories;
mod searching;
mod secrets;
mod set_aside;
mod tree;
