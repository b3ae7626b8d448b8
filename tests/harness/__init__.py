"""What the tests share: the built programs, real workers, and NumPy as the judge."""
