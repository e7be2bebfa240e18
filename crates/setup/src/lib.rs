//! The configuration that routes coding agents through Palier.
