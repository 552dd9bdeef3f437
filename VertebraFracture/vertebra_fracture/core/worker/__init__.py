"""The worker process in which the segmenters, `batch` and the Slicer module run their jobs.

`multiprocessing` cannot serve here: it needs threads or blocking reads in the parent, which Slicer does not allow, it
does not support a launcher such as PythonSlicer, and it leaves a terminated worker's descendants running.
"""
