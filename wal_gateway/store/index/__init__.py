"""The indexes that calls read. Each commit updates them, and the records can rebuild them."""
