"""The jobs of the worker process, which runs torch and writes files. Imports neither Slicer nor Qt."""
