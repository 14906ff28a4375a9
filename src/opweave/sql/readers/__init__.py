"""From CSV, JSON and Parquet to batches of columns."""
