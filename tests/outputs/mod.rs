//! Reports in every format, and recordings.

mod exports;
mod files;
mod groups;
mod html;
mod properties;
mod reading;
mod recordings;
mod samples;
mod saved_form;
mod stacks_command;
mod text;
