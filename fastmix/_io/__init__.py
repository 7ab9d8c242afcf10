"""Reading and writing model files, writes that fail safely, and long arrays."""
