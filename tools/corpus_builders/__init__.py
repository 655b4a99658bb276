"""The builders that tools/build_corpus.py runs."""
