"""From SQL text to the tree of `opweave.sql.syntax`."""
