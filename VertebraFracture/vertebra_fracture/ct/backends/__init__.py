"""The code that runs in a third-party segmenter's worker process."""
