"""Step 3 for an MLU: its own rungs, its levels of cost, and the vendor's checkpoint."""
