"""What users load: a scheme, its file and its exported source. No training stack is needed."""
