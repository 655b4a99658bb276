"""Reads video and keypoint files, and writes files safely."""
