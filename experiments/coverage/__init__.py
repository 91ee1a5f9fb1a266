"""How often certificates fail, on problems whose true risk is known exactly."""
