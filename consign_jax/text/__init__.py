"""Vocabularies, tokens and other handling of glosses and text."""
