"""Scoring a saved model, and reporting on it."""
