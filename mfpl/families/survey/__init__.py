"""Surveys: point sources and receivers in a wide medium, learned from ringing noise."""
