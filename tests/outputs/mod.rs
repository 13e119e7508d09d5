//! Reports in every format, and recordings.

mod exports;
mod files;
mod html;
mod properties;
mod recordings;
mod samples;
mod saved_form;
mod text;
