"""Reading video and keypoint files, and writing files safely."""
