"""From the rows of a result to CSV, JSON, Arrow and Parquet."""
