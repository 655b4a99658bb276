"""The one way from a file or a camera to frames, keypoints and flow at a model's rate and size."""
