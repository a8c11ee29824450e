"""`sync` follows a live feed here: a listener fills an inbox on disk, and the pipeline empties it."""
