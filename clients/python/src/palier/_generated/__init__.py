"""What `make generate` derives from proto/."""
