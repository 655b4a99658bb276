"""Defines what each kind of stage optimises, and how it is judged on dev."""
