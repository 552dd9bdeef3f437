"""The name and version that outputs record."""

SOFTWARE_NAME = "vertebra-fracture"
VERSION = "0.3.2"
