"""Step 5 for an MLU: the source, weights and scripts that the SDK compiles."""
