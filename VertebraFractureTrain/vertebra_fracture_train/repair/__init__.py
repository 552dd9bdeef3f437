"""Training of the mask repair network on clean masks with simulated collapses and segmentation errors."""
