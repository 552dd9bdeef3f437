"""The version of the preprocessing, which data sets and model files record."""

PREPROCESSING_VERSION = 2  # increment when samples change; data sets and models of earlier versions still open
