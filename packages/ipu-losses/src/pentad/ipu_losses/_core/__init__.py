"""What every loss shares: checks, targets, the choice of path, and the reduction."""
