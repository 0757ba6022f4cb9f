"""Read labels as people save them, by stated rules, and ask where a file has two readings."""
