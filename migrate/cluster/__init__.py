"""Bulk tasks run on Dask workers. Only the calling process opens the journal."""
