//! Plain data shared by every stage of hangprobe.
