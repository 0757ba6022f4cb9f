"""Step 2 for an MLU: the model in torch 1.3's operators, their support, and the cut."""
