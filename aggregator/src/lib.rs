//! The Spulse daemon and CLI. docs/architecture.md maps the modules and what each must not know.

pub mod auth;
pub mod cli;
pub mod config;
pub mod engine;
pub mod explain;
pub mod grpc;
pub mod ingest;
mod json;
pub mod limit;
pub mod live;
pub mod metrics;
pub mod model;
pub mod pages;
mod prices;
pub mod query;
pub mod series;
pub mod site;
pub mod store;
pub mod view;
pub mod web;
