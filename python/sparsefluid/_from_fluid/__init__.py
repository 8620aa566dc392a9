"""What only programs written for Fluid need."""
