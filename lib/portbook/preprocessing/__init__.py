"""Images: reading and preparing them, and what a model says about how they were prepared."""
