//! The rules table, with a site's additions.
