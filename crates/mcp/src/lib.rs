//! Serves a Palier session to an MCP client.
