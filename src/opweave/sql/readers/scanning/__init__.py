"""Native scanners for CSV and for the plainest JSON Lines, and a decoder for Parquet.

A scanner marks where each field lies. A column is then converted, searched or copied straight from
the text, and only for the rows that the query still wants.
"""
