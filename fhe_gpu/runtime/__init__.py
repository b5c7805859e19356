"""Runs schedules on ciphertexts."""
