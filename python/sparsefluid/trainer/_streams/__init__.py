"""Training on standard input, whose rows cannot be read again."""
