"""The ladder and its rungs: whatever makes a port better than plain min-max."""
