//! Tests on real servers, a module for each topic. They are one binary so that linking is paid once.

mod append;
mod backend;
mod docs;
mod exhaustion;
mod expectations;
mod export;
mod feed;
mod files;
mod history;
mod layers;
mod leaks;
mod misuse;
mod monitoring;
mod replication;
mod scheduler;
mod scripts;
mod star;
mod story;
mod testkit;
mod torture;
mod update;
mod views;
