"""The checks of step 3: the samples, overflow, the classes and the verdict."""
