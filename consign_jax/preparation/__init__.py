"""Work on a whole corpus before training: its audit, its settings, its keypoints and its publication."""
