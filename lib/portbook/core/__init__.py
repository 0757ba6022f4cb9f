"""What every step shares: the recipe, findings, targets, samples, metrics and the stand-in device."""
