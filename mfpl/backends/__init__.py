"""Back ends, which turn steps into runners."""
