"""The trainer's models: their networks, settings, metrics and saved form."""
