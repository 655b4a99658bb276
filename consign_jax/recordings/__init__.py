"""Turns a file or a camera into frames, keypoints and flow at a model's rate and size. All input goes through here."""
