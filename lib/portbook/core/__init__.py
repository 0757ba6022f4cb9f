"""What every step shares: the recipe, findings, targets, samples and the stand-in device."""
