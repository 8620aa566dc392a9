"""How good the trainer's answers are on public data, and how soon it has them."""
