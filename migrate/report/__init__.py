"""`--report` writes the outcome of a command as one self-contained page."""
