"""The folder that is put on ``PYTHONPATH``, so that new Python processes start patched."""
