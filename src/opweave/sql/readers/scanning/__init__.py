"""Native scanners for the plainest CSV and JSON Lines, which copy out only the wanted fields.

Arrow's readers spend most of their time on fields that a query never looks at. A scanner declines
any block with something unusual in it, and Arrow or Python then reads that block.
"""
