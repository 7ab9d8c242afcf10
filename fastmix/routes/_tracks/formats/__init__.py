"""A reader for each format. It returns what the file holds, and leaves judging fixes to others."""
