"""Runs a trained model on arrays. Here they are the keypoints of a corpus's test clips.

python examples/inference_from_memory.py MODEL MANIFEST [PARTS ...]
"""

import sys

import numpy as np

import consign_jax

model = consign_jax.load(sys.argv[1], parts=sys.argv[3:])
clips = consign_jax.open_corpus(sys.argv[2]).split("test")
arrays = [np.load(clip.keypoints) for clip in clips]

# A model that reads video takes uint8 RGB frames [T, height, width, 3] as its first argument.
transcript = model.transcribe(keypoints=arrays[0], fps=25, alternatives=3)
for timed in transcript.glosses:
    print(f"{timed.start:5.2f} to {timed.end:5.2f} s  {timed.gloss}")
for alternative in transcript.alternatives:
    print(f"{alternative.score:7.2f}  {alternative}")
print("steps and classes:", model.log_probs(keypoints=arrays[0], fps=25).shape)

transcripts = model.transcribe_batch(arrays, fps=25)
scores = consign_jax.score([" ".join(clip.glosses) for clip in clips], list(map(str, transcripts)))
print(f"test WER: {scores['wer']:.1f}")
