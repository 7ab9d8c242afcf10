"""Reading and writing files: model files, tables, and writes that fail safely."""
