//! What decides the bytes of an image, and nothing else. The image carries it.

mod fields;
mod python;
mod read;
mod toolkit;

pub use fields::{
    App, DEFAULT_EPOCH, LAYER_FORMAT, MAX_EPOCH, PackageGroup, PlannedFile, RECORD_FIELD, RECORD_FORMAT,
    Record, Settings, System, toolkit_root,
};
pub use python::{Python, VENV};
pub use toolkit::{Claims, FALLBACK_COMPONENT, Input, Toolkit, claims_of};
